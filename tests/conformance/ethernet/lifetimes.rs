//! Destroying what is in use, and handles of another context.

use verbsim::CounterKind;
use verbsim::ethernet::{Counters, Flow, IndirectionTable, WorkQueue, WqConfig};
use verbsim::raw::{CqInit, QpInit, Rss, WqInit};

use super::rig::*;

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Counters, Flow, IndirectionTable, WorkQueue)>();
};

/// Safe handles never destroy a parent early, so this takes the raw verbs.
#[verbsim::test(needs(raw_packet, rss, flow_counters))]
#[allow(unsafe_code)]
fn destroying_a_link_of_the_steering_chain_gives_ebusy(net: Net) -> Result<()> {
    let (client, context) = (Sender::new(&net)?, net.host(1)?);
    let (verbs, rule) = (context.verbs(), client.rule());
    let (pd, qp_pd, counters) = (verbs.alloc_pd()?, verbs.alloc_pd()?, verbs.create_counters()?);
    let (mut cq_init, mut qp_init) = (CqInit::default(), QpInit::default());
    cq_init.entries = 4;
    (qp_init.qp_type, qp_init.pd) = (QpType::RAW_PACKET, Some(qp_pd));
    // SAFETY: each handle is used only until a destroy succeeds.
    unsafe {
        let cq = verbs.create_cq(&cq_init)?;
        let wq = verbs.create_wq(pd, &WqInit::new(cq, 4, 1))?.handle;
        let table = verbs.create_table(&[wq, wq])?;
        qp_init.rss = Some(Rss::toeplitz(table, &MICROSOFT_KEY, IPV4_ADDRESSES));
        let qp = verbs.create_qp(&qp_init)?.handle;
        verbs.attach_counter(counters, 0, CounterKind::PACKETS)?;
        let flow = verbs.create_flow(qp, &rule, Some(counters))?;

        assert_eq!(errno(verbs.destroy_counters(counters)), Errno::EBUSY, "it has a flow");
        assert_eq!(errno(verbs.destroy_qp(qp)), Errno::EBUSY, "it has a flow");
        verbs.destroy_flow(flow)?;
        verbs.destroy_counters(counters)?;
        assert_eq!(errno(verbs.destroy_table(table)), Errno::EBUSY, "it has a QP");
        assert_eq!(errno(verbs.dealloc_pd(qp_pd)), Errno::EBUSY, "it has a QP");
        verbs.destroy_qp(qp)?;
        verbs.dealloc_pd(qp_pd)?;
        assert_eq!(errno(verbs.destroy_wq(wq)), Errno::EBUSY, "it is in a table");
        verbs.destroy_table(table)?;
        assert_eq!(errno(verbs.destroy_cq(cq)), Errno::EBUSY, "it has a work queue");
        assert_eq!(errno(verbs.dealloc_pd(pd)), Errno::EBUSY, "it has a work queue");
        verbs.destroy_wq(wq)?;
        verbs.destroy_cq(cq)?;
        verbs.dealloc_pd(pd)
    }
}

#[verbsim::test(needs(raw_packet))]
#[allow(unsafe_code)]
async fn a_raw_qp_with_a_flow_outlives_its_destroy(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule())?;
    // SAFETY: the handle is live, and its flow makes the device keep it so.
    let destroyed = unsafe { server.cq.context().verbs().destroy_qp(server.qp.handle()) };
    assert_eq!(errno(destroyed), Errno::EBUSY);
    client.send(&[&client.frame]).await?;
    server.gets(&[&client.frame]).await
}

#[verbsim::test(needs(raw_packet, rss))]
async fn a_work_queue_takes_its_completions_with_it(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let queue = Queue::ready(&net, &client)?;
    queue.post(0..1)?;
    client.send(&[&client.frame]).await?;
    net.sleep(QUIET).await?;
    let cq = queue.cq.clone();
    drop(queue);
    stays_empty(&cq).await
}

#[verbsim::test(needs(raw_packet, rss, flow_counters))]
fn ethernet_handles_of_another_context_are_refused(net: Net) -> Result<()> {
    let (client, theirs) = (Sender::new(&net)?, Spread::new(&net, 1, 1, 1)?.table);
    let (ours, cq, counters) =
        (&client.peer, theirs.context().create_cq(1)?, theirs.context().create_counters()?);
    counters.attach(0, CounterKind::PACKETS)?;
    for refused in [
        ours.pd.create_wq(&WqConfig::new(&cq)).map(drop),
        ours.context.create_indirection_table(theirs.entries()).map(drop),
        ours.pd.create_qp(&raw().rss(&theirs, &MICROSOFT_KEY, IPV4_ADDRESSES)).map(drop),
        ours.qp.create_counted_flow(&client.rule(), &counters).map(drop),
    ] {
        let error = refused.unwrap_err();
        assert!(error.errno() == Errno::EINVAL && error.to_string().contains("another context"));
    }
    Ok(())
}
