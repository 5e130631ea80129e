//! The transports under packet loss.

use verbsim::Psn;
use verbsim::sim::{Fabric, Profile};

use crate::support::*;

const ROUNDS: usize = 12;
const LEN: usize = 1500;

fn lossy_pair(seed: u64, loss: f64, config: QpConfig) -> Result<(Net, Peer, Peer)> {
    let net = Net::simulated(&Fabric::builder().seed(seed).loss(loss).build()?, Profile::roce())?;
    let (client, server) =
        pair_with(&net, &config.psn(Psn::new(0xff_ffc0)).signal_all(), |client, server| {
            small_mtu(client, server);
            (client.max_rd_atomic, server.max_dest_rd_atomic) = (4, 4);
        })?;
    Ok((net, client, server))
}

#[test]
fn rc_does_everything_once_and_in_order() -> Result<()> {
    let mut retransmissions = 0;
    for seed in 0..200 {
        let (net, client, server) = lossy_pair(seed, 0.05, rc())?;
        let data = pattern(ROUNDS * LEN, 1);
        let (outbox, olds) = (
            client.region_from(&data, Access::empty())?,
            client.region(ROUNDS * 8, Access::LOCAL_WRITE)?,
        );
        let [written, sent] = [(); 2].map(|()| server.region(data.len(), Access::FULL).unwrap());
        let (read, counter) =
            (client.region(data.len(), Access::LOCAL_WRITE)?, server.region(8, Access::FULL)?);
        for round in 0..ROUNDS {
            let (part, there) =
                (round * LEN..(round + 1) * LEN, written.remote().offset((round * LEN) as u64));
            let requests = [
                Wr::write(outbox.slice(part.clone()), there),
                Wr::read(read.slice(part.clone()), there),
                Wr::fetch_add(olds.slice(round * 8..round * 8 + 8), counter.remote(), 1),
                Wr::send(outbox.slice(part)),
            ];
            requests
                .into_iter()
                .zip(round as u64 * 4..)
                .try_for_each(|(request, id)| client.qp.post(request.id(id)))?;
        }
        // Receives come one at a time, so that RNR waits mix with the losses.
        for round in 0..ROUNDS {
            server.qp.post_recv(Recv::new(sent.slice(round * LEN..(round + 1) * LEN)))?;
            assert_eq!(server.cq.wait()?.success()?.byte_len as usize, LEN, "seed {seed}");
        }
        server.qp.post_recv(empty_recv(0))?;
        for id in 0..4 * ROUNDS as u64 {
            let completion = client.cq.wait()?;
            assert_eq!(
                (completion.wr_id(), completion.status()),
                (id, Status::SUCCESS),
                "seed {seed}: {completion}"
            );
        }
        assert_eq!(errno(server.cq.wait()), Errno::EDEADLK, "seed {seed}: something came twice");
        assert!(
            [&written, &read, &sent].iter().all(|region| region.to_vec(..).unwrap() == data),
            "seed {seed}"
        );
        assert!(
            (0..ROUNDS).all(|round| olds.read_u64(round * 8).unwrap() == round as u64),
            "seed {seed}"
        );
        assert_eq!(counter.read_u64(0)?, ROUNDS as u64, "seed {seed}");
        retransmissions += net.device(0).unwrap().counters().retransmissions;
    }
    assert!(retransmissions > 0);
    Ok(())
}

#[test]
fn uc_delivers_a_message_whole_or_not_at_all() -> Result<()> {
    let (net, client, server) = lossy_pair(3, 0.1, QpConfig::new(QpType::UC))?;
    let outboxes = (0..60)
        .map(|n| client.region_from(&pattern(LEN, n), Access::empty()))
        .collect::<Result<Vec<_>>>()?;
    let inbox = server.region(60 * LEN, Access::LOCAL_WRITE)?;
    for (n, outbox) in outboxes.iter().enumerate() {
        server.qp.post_recv(Recv::new(inbox.slice(n * LEN..(n + 1) * LEN)).id(n as u64))?;
        client.qp.post(Wr::send(outbox.slice(..)).with_imm(n as u32))?;
    }
    let mut arrived = Vec::new();
    while let Some(completion) = server.cq.wait_timeout(QUIET)? {
        let (slot, number) = (arrived.len(), completion.success()?.imm.unwrap());
        assert_eq!(
            completion.wr_id(),
            slot as u64,
            "a broken message leaves its receive for the next"
        );
        assert_eq!(inbox.to_vec(slot * LEN..(slot + 1) * LEN)?, pattern(LEN, number as u8));
        arrived.push(number);
    }
    assert!(arrived.is_sorted() && (1..60).contains(&arrived.len()), "{arrived:?}");
    assert_eq!(net.device(0).unwrap().counters().retransmissions, 0);
    Ok(())
}

#[test]
fn a_loss_that_is_no_probability_is_refused() {
    for loss in [-0.1, 1.1, f64::NAN] {
        assert_eq!(Fabric::builder().loss(loss).build().err().unwrap().errno(), Errno::EINVAL);
    }
}
