//! Whole runs between two nodes, under the names that rdma-core's tests have for them.

use verbsim::Grh;

use super::multicast::{group_of, join, member, misses};
use super::own_qps::responded;
use super::rig::*;

const MESSAGES: u8 = 8;
/// More than one packet on a connection, at any MTU.
const LONG: usize = 5000;
/// Within one datagram, at any MTU.
const SHORT: usize = 200;

/// Runs `flow` on a connected client and server, which then disconnect.
async fn run_and_disconnect(
    (client, server): (End, End),
    flow: impl AsyncFnOnce(&End, &End) -> Result<()>,
) -> Result<()> {
    flow(&client, &server).await?;
    disconnect(&server, &client).await
}

async fn exchange(client: &End, server: &End) -> Result<()> {
    for round in 0..MESSAGES {
        client.delivers(server, None, &pattern(LONG, round)).await?;
        server.delivers(client, None, &pattern(LONG, !round)).await?;
    }
    Ok(())
}

async fn move_memory(client: &End, server: &End, opcode: WcOpcode) -> Result<()> {
    let rights = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
    for round in 0..MESSAGES {
        let (ours, theirs) = (pattern(LONG, round), pattern(LONG, !round));
        let near = client.side.pd.region_from(&ours, Access::LOCAL_WRITE)?;
        let far = server.side.pd.region_from(&theirs, rights)?;
        let (request, moved) = match opcode {
            WcOpcode::RDMA_READ => (Wr::read(near.slice(..), far.remote()), theirs),
            _ => (Wr::write(near.slice(..), far.remote()), ours),
        };
        client.qp.post(request.id(3).signaled())?;
        succeeds(&client.side.cq, 3, opcode).await?;
        assert!(near.to_vec(..)? == moved && far.to_vec(..)? == moved);
    }
    Ok(())
}

/// Both resolve the group's address and join. The receiver has left when this returns.
async fn multicast_and_leave(
    net: &Net,
    senders_kind: JoinKind,
) -> Result<(End, Option<UdParam>, End)> {
    let (sender, receiver) = (member(net, 0)?, member(net, 1)?);
    let group = group_of(&sender)?;
    for end in [&sender, &receiver] {
        end.id.resolve_addr((group, 0), TIMEOUT)?;
        end.gets(Kind::ADDR_RESOLVED).await?;
    }
    let ud = join(&sender, group, senders_kind).await?;
    join(&receiver, group, JoinKind::FULL_MEMBER).await?;
    for round in 0..MESSAGES {
        sender.delivers(&receiver, ud, &pattern(SHORT, round)).await?;
    }
    receiver.id.leave_multicast(group).map(|()| (sender, ud, receiver))
}

/// Each node is a task of its own, with a synchronous id.
#[verbsim::test(needs(cm, rc))]
async fn two_nodes_rdmacm_traffic(net: Net) -> Result<()> {
    let (client, server) = sides(&net)?;
    let listener = server.listener(PortSpace::TCP)?.into_sync()?;
    let address = listener.local_addr()?;
    let accepted = net.spawn(async move {
        let (id, _) = listener.get_request().await?;
        let end = server.with_qp(Id::clone(&id))?;
        id.accept(&plain()).await.map(|()| (id, end))
    });
    let id = client.cm.create_sync_id(PortSpace::TCP)?;
    id.resolve(address, TIMEOUT).await?;
    let client = client.with_qp(Id::clone(&id))?;
    assert_eq!(id.connect(&plain()).await?.kind, Kind::ESTABLISHED);
    let (served, server) = accepted.await;

    exchange(&client, &server).await?;
    let answered = net.spawn(async move { served.disconnect().await });
    id.disconnect().await?;
    answered.await;
    assert_eq!([client.qp.state()?, server.qp.state()?], [QpState::ERR; 2]);
    Ok(())
}

#[verbsim::test(needs(cm, rc))]
async fn rdmacm_traffic(net: Net) -> Result<()> {
    run_and_disconnect(connected(&net).await?, exchange).await
}

#[verbsim::test(needs(cm, rc))]
async fn rdmacm_async_traffic_external_qp(net: Net) -> Result<()> {
    let (client, server) = responded(&net, QpState::RTS).await?;
    client.id.establish()?;
    server.gets(Kind::ESTABLISHED).await?;
    run_and_disconnect((client, server), exchange).await
}

#[verbsim::test(needs(cm, rc))]
async fn rdmacm_remote_traffic(net: Net) -> Result<()> {
    let flow = async |client: &End, server: &End| {
        move_memory(client, server, WcOpcode::RDMA_READ).await?;
        move_memory(client, server, WcOpcode::RDMA_WRITE).await
    };
    run_and_disconnect(connected(&net).await?, flow).await
}

#[verbsim::test(needs(cm, ud))]
async fn rdmacm_async_udp_traffic(net: Net) -> Result<()> {
    let (client, server) = requested(&net, PortSpace::UDP, &plain()).await?;
    server.id.accept(&plain())?;
    let there = client.gets(Kind::ESTABLISHED).await?.ud;
    let inbox = server.side.pd.region(Grh::LEN + SHORT, Access::LOCAL_WRITE)?;
    let (context, port) = (server.side.cm.context(), server.id.query()?.device.unwrap().port);
    for round in 0..MESSAGES {
        server.qp.post_recv(Recv::new(inbox.slice(..)))?;
        client.sends(there, &pattern(SHORT, round)).await?;
        let received = succeeds(&server.side.cq, 0, WcOpcode::RECV).await?;
        assert_eq!(inbox.to_vec(Grh::LEN..)?, pattern(SHORT, round));

        let header = inbox.to_vec(..Grh::LEN)?.try_into().unwrap();
        let path = context.path_to_sender(port, &received, &header)?;
        let back = UdParam::new(path, received.src_qp, UDP_QKEY);
        server.delivers(&client, Some(back), &pattern(SHORT, !round)).await?;
    }
    Ok(())
}

#[verbsim::test(needs(cm, multicast))]
async fn rdmacm_multicast_traffic(net: Net) -> Result<()> {
    multicast_and_leave(&net, JoinKind::FULL_MEMBER).await.map(drop)
}

#[verbsim::test(needs(cm, multicast))]
async fn rdmacm_async_ex_multicast_traffic(net: Net) -> Result<()> {
    multicast_and_leave(&net, JoinKind::SEND_ONLY).await.map(drop)
}

#[verbsim::test(needs(cm, multicast))]
async fn rdmacm_async_ex_leave_multicast_traffic(net: Net) -> Result<()> {
    let (sender, ud, receiver) = multicast_and_leave(&net, JoinKind::FULL_MEMBER).await?;
    misses(&sender, ud, &receiver).await
}
