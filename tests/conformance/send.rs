//! Sends and writes on connected QPs: each test runs on RC and on UC.

use verbsim::Psn;

use crate::support::*;

macro_rules! on_rc_and_uc {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::support::*;

            #[verbsim::test(needs(rc))]
            async fn on_rc(net: Net) -> Result<()> {
                super::$name(&net, QpConfig::new(QpType::RC)).await
            }

            #[verbsim::test(needs(uc))]
            async fn on_uc(net: Net) -> Result<()> {
                super::$name(&net, QpConfig::new(QpType::UC)).await
            }
        }
    )*};
}

on_rc_and_uc! {
    sends_of_every_length_arrive_whole,
    writes_of_every_length_land_and_use_no_receive,
    immediate_data_comes_with_a_send,
    a_write_with_immediate_uses_a_receive_without_filling_it,
    gather_and_scatter_lists_need_not_line_up,
    inline_data_is_copied_at_post,
    messages_fill_receives_in_order,
    psns_wrap_inside_a_message,
}

/// Around the edges of an MTU of 256, and long enough to take several bursts.
const LENGTHS: [usize; 8] = [0, 1, 255, 256, 257, 512, 1000, 20_000];

async fn sends_of_every_length_arrive_whole(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = pair_with(net, &config, small_mtu)?;
    for len in LENGTHS {
        let outbox = client.region_from(&pattern(len + 1, 1), Access::empty())?;
        let inbox = server.region(len + 8, Access::LOCAL_WRITE)?;
        server.qp.post_recv(Recv::new(inbox.slice(..)).id(u64::MAX))?;
        client.qp.post(Wr::send(outbox.slice(..len)).id(1).signaled())?;
        let sent = client.cq.next().await?;
        assert_eq!(
            (sent.wr_id(), sent.qpn(), sent.success()?.opcode),
            (1, client.qp.qpn(), WcOpcode::SEND)
        );
        let received = succeeds(&server.cq, u64::MAX, WcOpcode::RECV).await?;
        assert_eq!((received.byte_len as usize, received.imm), (len, None));
        assert_eq!(inbox.to_vec(..)?, [pattern(len, 1), vec![0; 8]].concat());
    }
    Ok(())
}

async fn writes_of_every_length_land_and_use_no_receive(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = pair_with(net, &config, small_mtu)?;
    for len in LENGTHS {
        let outbox = client.region_from(&pattern(len + 1, 2), Access::empty())?;
        let inbox = server.region(len + 6, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
        server.qp.post_recv(empty_recv(3))?;
        // The send that follows is what shows that the write has landed.
        let write = Wr::write(outbox.slice(..len), inbox.remote().offset(3));
        client.qp.post_list(&[write.id(1).signaled(), empty_send(2)])?;
        succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
        succeeds(&client.cq, 2, WcOpcode::SEND).await?;
        succeeds(&server.cq, 3, WcOpcode::RECV).await?;
        assert_eq!(inbox.to_vec(..)?, [vec![0; 3], pattern(len, 2), vec![0; 3]].concat());
    }
    Ok(())
}

async fn immediate_data_comes_with_a_send(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = pair_with(net, &config, small_mtu)?;
    let (outbox, inbox) =
        (client.region(600, Access::empty())?, server.region(600, Access::LOCAL_WRITE)?);
    for len in [0, 600] {
        server.qp.post_recv(Recv::new(inbox.slice(..)))?;
        client.qp.post(Wr::send(outbox.slice(..len)).with_imm(0x0102_0304).signaled())?;
        succeeds(&client.cq, 0, WcOpcode::SEND).await?;
        let received = succeeds(&server.cq, 0, WcOpcode::RECV).await?;
        assert_eq!((received.byte_len as usize, received.imm), (len, Some(0x0102_0304)));
        assert!(received.flags.contains(WcFlags::WITH_IMM));
    }
    Ok(())
}

async fn a_write_with_immediate_uses_a_receive_without_filling_it(
    net: &Net,
    config: QpConfig,
) -> Result<()> {
    let (client, server) = pair_with(net, &config, small_mtu)?;
    let outbox = client.region_from(&pattern(600, 3), Access::empty())?;
    let (inbox, spare) =
        (server.region(600, Access::FULL)?, server.region(8, Access::LOCAL_WRITE)?);
    for len in [0, 600] {
        server.qp.post_recv(Recv::new(spare.slice(..)).id(9))?;
        client.qp.post(
            Wr::write(outbox.slice(..len), inbox.remote()).with_imm(0xa1b2_c3d4).signaled(),
        )?;
        succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
        let received = succeeds(&server.cq, 9, WcOpcode::RECV_RDMA_WITH_IMM).await?;
        assert_eq!((received.byte_len as usize, received.imm), (len, Some(0xa1b2_c3d4)));
    }
    assert_eq!((inbox.to_vec(..)?, spare.to_vec(..)?), (pattern(600, 3), vec![0; 8]));
    Ok(())
}

async fn gather_and_scatter_lists_need_not_line_up(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = pair_with(net, &config.sges(4, 4), small_mtu)?;
    let (first, second) = (pattern(700, 4), pattern(300, 5));
    let (a, b) = (
        client.region_from(&first, Access::empty())?,
        client.region_from(&second, Access::empty())?,
    );
    let inbox = server.region(2000, Access::LOCAL_WRITE)?;
    server.qp.post_recv(Recv::new([
        inbox.slice(1500..1507),
        inbox.slice(0..0),
        inbox.slice(100..500),
        inbox.slice(600..1400),
    ]))?;
    client.qp.post(Wr::send([a.slice(400..), b.slice(..), a.slice(5..5), a.slice(..400)]))?;
    assert_eq!(succeeds(&server.cq, 0, WcOpcode::RECV).await?.byte_len, 1000);

    let message = [&first[400..], &second, &first[..400]].concat();
    let mut expected = vec![0; 2000];
    expected[1500..1507].copy_from_slice(&message[..7]);
    expected[100..500].copy_from_slice(&message[7..407]);
    expected[600..1193].copy_from_slice(&message[407..]);
    assert_eq!(inbox.to_vec(..)?, expected);
    Ok(())
}

async fn inline_data_is_copied_at_post(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = net.pair(&config)?;
    let inbox = server.region(10, Access::FULL)?;
    server.qp.post_recv(Recv::new(inbox.slice(5..)))?;
    let mut unregistered = *b"first";
    client.qp.post(Wr::write(Payload::Inline(&unregistered), inbox.remote()))?;
    unregistered = *b"later";
    client.qp.post(Wr::send(Payload::Inline(&unregistered)))?;
    unregistered.fill(0);
    succeeds(&server.cq, 0, WcOpcode::RECV).await?;
    assert_eq!(inbox.to_vec(..)?, b"firstlater");
    Ok(())
}

async fn messages_fill_receives_in_order(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = net.pair(&config.signal_all())?;
    let (outbox, inbox) = (
        client.region_from(&pattern(60, 6), Access::empty())?,
        server.region(60, Access::LOCAL_WRITE)?,
    );
    (0..60)
        .try_for_each(|at| server.qp.post_recv(Recv::new(inbox.slice(at..=at)).id(at as u64)))?;
    (0..60).try_for_each(|at| client.qp.post(Wr::send(outbox.slice(at..=at)).id(at as u64)))?;
    for id in 0..60 {
        succeeds(&client.cq, id, WcOpcode::SEND).await?;
        succeeds(&server.cq, id, WcOpcode::RECV).await?;
    }
    assert_eq!(inbox.to_vec(..)?, pattern(60, 6));
    Ok(())
}

async fn psns_wrap_inside_a_message(net: &Net, config: QpConfig) -> Result<()> {
    let (client, server) = pair_with(net, &config.psn(Psn::new(0xff_fffe)), small_mtu)?;
    let (outbox, inbox) = (
        client.region_from(&pattern(1100, 7), Access::empty())?,
        server.region(1100, Access::LOCAL_WRITE)?,
    );
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    client.qp.post(Wr::send(outbox.slice(..)).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::SEND).await?;
    succeeds(&server.cq, 0, WcOpcode::RECV).await?;
    assert_eq!(inbox.to_vec(..)?, pattern(1100, 7));
    Ok(())
}
