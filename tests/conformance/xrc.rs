//! XRC: domains, SRQs that are named by number, and target QPs that are shared.

use std::fs::File;

use verbsim::{Context, Cq, Opcode, Qp, Region, SendOps, Srq, Srqn, Xrcd, XrcdInit};

use crate::players::{Game, Setup};
use crate::support::*;

/// What one process has of a domain: an SRQ with its own PD and CQ.
struct Process {
    xrcd: Xrcd,
    cq: Cq,
    srq: Srq,
    number: Srqn,
    inbox: Region,
}

impl Process {
    fn new(context: &Context, init: XrcdInit<'_>) -> Result<Self> {
        let (xrcd, pd, cq) = (context.open_xrcd(init)?, context.alloc_pd()?, context.create_cq(8)?);
        let (srq, inbox) = (pd.create_xrc_srq(&xrcd, &cq, 4, 1)?, pd.region(8, Access::FULL)?);
        srq.post_recv(Recv::new(inbox.slice(..)).id(1))?;
        Ok(Self { number: srq.number()?, xrcd, cq, srq, inbox })
    }

    /// A sender on host 0, and the target in this domain that it is connected to.
    fn connect(&self, net: &Net) -> Result<(Peer, Qp)> {
        let sender = net.peer(0, &QpConfig::new(QpType::XRC_SEND))?;
        let target = self.xrcd.create_qp(&QpConfig::new(QpType::XRC_RECV))?;
        let mut attr = sender.qp.connection_attr(&target.endpoint()?)?;
        be_impatient(&mut attr);
        // A target needs no more than RTR.
        target.advance_to(QpState::RTR, &target.connection_attr(&sender.qp.endpoint()?)?)?;
        sender.qp.advance_to(QpState::RTS, &attr).map(|()| (sender, target))
    }
}

/// Two processes of host 1 in the domain of one file, which each has opened for itself.
fn two_processes(net: &Net) -> Result<[Process; 2]> {
    let file = tempfile::NamedTempFile::new()?;
    let first = Process::new(&net.host(1)?, XrcdInit::of_file(file.as_file()))?;
    let again = File::open(file.path())?;
    Ok([first, Process::new(&net.another_context(1)?, XrcdInit::of_file(&again).create(false))?])
}

async fn run(sender: &Peer, request: Wr<'_>, srqn: Srqn) -> Result<Status> {
    sender.qp.post(request.to_srq(srqn).signaled())?;
    Ok(sender.cq.next().await?.status())
}

#[verbsim::test(needs(xrc))]
async fn one_connection_reaches_the_srq_of_every_process(net: Net) -> Result<()> {
    let processes = two_processes(&net)?;
    let (sender, target) = processes[0].connect(&net)?;
    for (process, note) in processes.iter().zip([b"first", b"other"]).rev() {
        assert_eq!(
            run(&sender, Wr::send(Payload::Inline(note)), process.number).await?,
            Status::SUCCESS
        );
        let received = process.cq.next().await?;
        assert_eq!(
            (received.wr_id(), received.qpn(), received.success()?.byte_len),
            (1, target.qpn(), 5)
        );
        assert_eq!(process.inbox.to_vec(..5)?, note);
    }
    stays_empty(&processes[0].cq).await
}

#[verbsim::test(needs(xrc))]
async fn a_write_is_checked_against_the_domain_of_the_srq_that_it_names(net: Net) -> Result<()> {
    let [first, second] = two_processes(&net)?;
    let (sender, _target) = first.connect(&net)?;
    let write = || Wr::write(Payload::Inline(b"x"), second.inbox.remote());
    assert_eq!(run(&sender, write(), second.number).await?, Status::SUCCESS);
    assert_eq!(second.inbox.to_vec(..1)?, b"x");
    assert_eq!(run(&sender, write(), first.number).await?, Status::REM_ACCESS_ERR);
    Ok(())
}

#[verbsim::test(needs(xrc, atomics, batch), seeds = 2)]
async fn xrc_reads_writes_and_runs_atomics(net: Net) -> Result<()> {
    let lists = Setup { len: 5000, ..Setup::new(QpType::XRC_SEND) };
    for setup in [lists, lists.batching(SendOps::of_transport(QpType::XRC_SEND))] {
        let game = Game::new(&net, setup)?;
        game.traffic(Opcode::RDMA_WRITE_WITH_IMM).await?;
        game.rdma_traffic(Opcode::RDMA_READ).await?;
        game.atomic_traffic(Opcode::ATOMIC_CMP_AND_SWP, 3).await?;
    }
    Ok(())
}

#[verbsim::test(needs(xrc))]
async fn an_srq_of_another_domain_or_of_none_fails_both_ends(net: Net) -> Result<()> {
    let [ours, foreign] = [(); 2].map(|()| Process::new(&net.host(1)?, XrcdInit::private()));
    let (ours, foreign) = (ours?, foreign?);
    for srqn in [foreign.number, Srqn(ours.number.0 ^ 0x55_0000)] {
        let (sender, target) = ours.connect(&net)?;
        assert_eq!(run(&sender, empty_send(0), srqn).await?, Status::REM_INV_REQ_ERR);
        let refusal = (EventKind::QP_ACCESS_ERR, Subject::Qp(target.tag()));
        loop {
            let event = target.context().next_event().await?;
            if (event.kind, event.subject) == refusal {
                break;
            }
        }
        assert_eq!(target.state()?, QpState::ERR);
    }
    stays_empty(&foreign.cq).await
}

#[verbsim::test(needs(xrc))]
async fn a_failed_receive_ends_its_connection_and_not_its_srq(net: Net) -> Result<()> {
    let process = Process::new(&net.host(1)?, XrcdInit::private())?;
    process.srq.post_recv(Recv::new(process.inbox.slice(..)).id(2))?;
    let (sender, target) = process.connect(&net)?;
    let long = Wr::send(Payload::Inline(&[7; 9]));
    assert_eq!(run(&sender, long, process.number).await?, Status::REM_INV_REQ_ERR);
    // The completion is the SRQ's, and outlives the target.
    drop(target);
    fails(&process.cq, 1, Status::LOC_LEN_ERR).await?;
    let (sender, _target) = process.connect(&net)?;
    assert_eq!(run(&sender, empty_send(0), process.number).await?, Status::SUCCESS);
    succeeds(&process.cq, 2, WcOpcode::RECV).await.map(drop)
}

#[verbsim::test(needs(xrc))]
async fn a_target_lives_until_its_last_handle_goes(net: Net) -> Result<()> {
    let [first, second] = two_processes(&net)?;
    let (sender, created) = first.connect(&net)?;
    let (qpn, opened) = (created.qpn(), second.xrcd.open_qp(created.qpn())?);
    assert_eq!((opened.qpn(), opened.state()?), (qpn, QpState::RTR));
    assert_eq!(run(&sender, empty_send(0), second.number).await?, Status::SUCCESS);
    for handle in [&created, &opened] {
        raises(handle.context(), EventKind::COMM_EST, Subject::Qp(handle.tag())).await?;
    }
    let elsewhere = net.host(1)?.open_xrcd(XrcdInit::private())?;
    assert_eq!(errno(elsewhere.open_qp(qpn)), Errno::EINVAL);

    drop((created, first));
    let write = || Wr::write(Payload::Inline(b"x"), second.inbox.remote());
    assert_eq!(run(&sender, write(), second.number).await?, Status::SUCCESS);
    drop(opened);
    assert_eq!(errno(second.xrcd.open_qp(qpn)), Errno::EINVAL);
    assert_eq!(run(&sender, write(), second.number).await?, Status::RETRY_EXC_ERR);
    Ok(())
}

#[verbsim::test(needs(xrc), seeds = 1)]
fn a_file_has_a_domain_only_while_that_is_open(net: Net) -> Result<()> {
    let (context, file) = (net.host(0)?, tempfile::tempfile()?);
    let (create, find) =
        (XrcdInit::of_file(&file).exclusive(true), XrcdInit::of_file(&file).create(false));
    for _ in 0..2 {
        assert_eq!(errno(context.open_xrcd(find)), Errno::EAGAIN);
        let first = context.open_xrcd(create)?;
        let _second = context.open_xrcd(find)?;
        drop(first);
        assert_eq!(errno(context.open_xrcd(create)), Errno::EINVAL);
        let other = tempfile::tempfile()?;
        assert_eq!(
            errno(context.open_xrcd(XrcdInit::of_file(&other).create(false))),
            Errno::EAGAIN
        );
    }
    Ok(())
}

#[verbsim::test(needs(xrc), seeds = 1)]
#[allow(unsafe_code)]
fn each_end_has_only_its_own_queues_and_keeps_what_it_uses(net: Net) -> Result<()> {
    let process = Process::new(&net.host(1)?, XrcdInit::private())?;
    let (sender, target) = process.connect(&net)?;
    for refused in [
        target.post(empty_send(0)),
        target.post_recv(empty_recv(0)),
        sender.qp.post_recv(empty_recv(0)),
    ] {
        assert_eq!(errno(refused), Errno::EINVAL);
    }
    assert_eq!(errno(sender.pd.create_qp(&QpConfig::new(QpType::XRC_RECV))), Errno::EINVAL);
    let verbs = target.context().verbs();
    // SAFETY: the handles are live, and stay so because the calls fail.
    let busy =
        unsafe { [verbs.close_xrcd(process.xrcd.handle()), verbs.destroy_cq(process.cq.handle())] };
    assert_eq!(busy.map(errno), [Errno::EBUSY; 2]);
    Ok(())
}

#[verbsim::test(needs(xrc))]
async fn an_srq_takes_its_unpolled_completions_with_it(net: Net) -> Result<()> {
    let process = Process::new(&net.host(1)?, XrcdInit::private())?;
    let (sender, _target) = process.connect(&net)?;
    assert_eq!(run(&sender, empty_send(0), process.number).await?, Status::SUCCESS);
    net.sleep(QUIET).await?;
    drop(process.srq);
    stays_empty(&process.cq).await
}
