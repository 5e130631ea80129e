//! What the tests of rdma_cm share.

use std::net::IpAddr;
pub use std::net::SocketAddr;
pub use std::time::Duration;

pub use verbsim::cm::{
    Cm, ConnParam, Event, EventChannel, EventKind as Kind, Id, IdOption, JoinKind, PortSpace,
    RejectReason, UdParam,
};
use verbsim::{Context, Cq, Grh, Pd, Qp};

pub use crate::support::*;

pub const TIMEOUT: Duration = Duration::from_secs(2);
pub const UDP_QKEY: u32 = 0x0123_4567;

/// A host with one event channel, and what its QPs need.
#[derive(Clone)]
pub struct Side {
    pub cm: Cm,
    pub events: EventChannel,
    pub pd: Pd,
    pub cq: Cq,
    pub ip: IpAddr,
}

/// One end of a connection.
pub struct End {
    pub side: Side,
    pub id: Id,
    pub qp: Qp,
}

/// The client's and the server's.
pub fn sides(net: &Net) -> Result<(Side, Side)> {
    Ok((Side::on(&net.host(0)?)?, Side::on(&net.host(1)?)?))
}

pub fn plain() -> ConnParam {
    ConnParam::new()
}

pub fn saying(data: &[u8]) -> ConnParam {
    plain().with_private_data(data)
}

pub fn padded(data: &[u8], len: usize) -> Vec<u8> {
    [data, &vec![0; len - data.len()]].concat()
}

impl Side {
    pub fn on(context: &Context) -> Result<Self> {
        let (cm, pd, cq) = (context.open_cm()?, context.alloc_pd()?, context.create_cq(256)?);
        Ok(Self { events: cm.create_channel()?, ip: cm.local_ip()?, cm, pd, cq })
    }

    pub fn id(&self, space: PortSpace) -> Result<Id> {
        self.events.create_id(space)
    }

    pub fn bound(&self, space: PortSpace) -> Result<Id> {
        let id = self.id(space)?;
        id.bind((self.ip, 0)).map(|()| id)
    }

    pub fn listener(&self, space: PortSpace) -> Result<Id> {
        let id = self.bound(space)?;
        id.listen(0).map(|()| id)
    }

    pub async fn resolve(&self, id: &Id, peer: SocketAddr) -> Result<()> {
        id.resolve_addr(peer, TIMEOUT)?;
        self.gets(Kind::ADDR_RESOLVED, id).await?;
        id.resolve_route(TIMEOUT)?;
        self.gets(Kind::ROUTE_RESOLVED, id).await.map(drop)
    }

    /// An id that is ready to connect.
    pub async fn routed(&self, space: PortSpace, peer: SocketAddr) -> Result<Id> {
        let id = self.id(space)?;
        self.resolve(&id, peer).await.map(|()| id)
    }

    pub fn with_qp(&self, id: Id) -> Result<End> {
        let qp_type = if id.query()?.space == PortSpace::UDP { QpType::UD } else { QpType::RC };
        let qp = id.create_qp(&self.pd, &QpConfig::new(qp_type).cq(&self.cq))?;
        Ok(End { side: self.clone(), id, qp })
    }

    /// A new id and QP that have sent their request.
    pub async fn dial(&self, listener: &Id, param: &ConnParam) -> Result<End> {
        let end =
            self.with_qp(self.routed(listener.query()?.space, listener.local_addr()?).await?)?;
        end.id.connect(param).map(|()| end)
    }

    pub async fn request(&self) -> Result<Id> {
        self.events.next().await?.take_request()
    }

    pub async fn gets(&self, kind: Kind, id: &Id) -> Result<Event> {
        self.gets_status(kind, id, 0).await
    }

    pub async fn gets_status(&self, kind: Kind, id: &Id, status: i32) -> Result<Event> {
        let event = self.events.next().await?;
        assert_eq!((event.kind, event.id, event.status), (kind, id.handle(), status), "{event}");
        Ok(event)
    }

    pub async fn hears_nothing(&self) -> Result<()> {
        let event = self.cm.context().timeout(QUIET, self.events.next()).await?;
        assert!(event.is_none(), "{event:?}");
        Ok(())
    }
}

impl End {
    pub async fn gets(&self, kind: Kind) -> Result<Event> {
        self.side.gets(kind, &self.id).await
    }

    pub async fn is_rejected(&self, reason: RejectReason) -> Result<Event> {
        self.side.gets_status(Kind::REJECTED, &self.id, reason.0).await
    }

    /// Sends `data` to `peer`, by way of `ud` if that is given, and checks that it arrives.
    pub async fn delivers(&self, peer: &Self, ud: Option<UdParam>, data: &[u8]) -> Result<()> {
        let start = if ud.is_some() { Grh::LEN } else { 0 };
        let inbox = peer.side.pd.region(start + data.len(), Access::LOCAL_WRITE)?;
        peer.qp.post_recv(Recv::new(inbox.slice(..)).id(2))?;
        self.sends(ud, data).await?;
        let received = succeeds(&peer.side.cq, 2, WcOpcode::RECV).await?;
        assert_eq!(received.byte_len as usize, start + data.len());
        assert_eq!(inbox.to_vec(start..)?, data);
        Ok(())
    }

    pub async fn sends(&self, ud: Option<UdParam>, data: &[u8]) -> Result<()> {
        let outbox = self.side.pd.region_from(data, Access::empty())?;
        let send = Wr::send(outbox.slice(..)).id(1).signaled();
        let ah = ud.map(|ud| self.side.pd.create_ah(&ud.ah_attr)).transpose()?;
        self.qp.post(match ah.as_ref().zip(ud) {
            Some((ah, ud)) => send.to(ah.to(ud.qpn, ud.qkey)),
            None => send,
        })?;
        succeeds(&self.side.cq, 1, WcOpcode::SEND).await.map(drop)
    }
}

/// A client that has asked with `param`, and a server that has read the request and made a QP.
pub async fn requested(net: &Net, space: PortSpace, param: &ConnParam) -> Result<(End, End)> {
    let (client, server) = sides(net)?;
    let listener = server.listener(space)?;
    let client = client.dial(&listener, param).await?;
    Ok((client, server.with_qp(server.request().await?)?))
}

pub async fn establish(client: &End, server: &End, param: &ConnParam) -> Result<()> {
    server.id.accept(param)?;
    client.gets(Kind::ESTABLISHED).await?;
    server.gets(Kind::ESTABLISHED).await.map(drop)
}

pub async fn connected(net: &Net) -> Result<(End, End)> {
    let (client, server) = requested(net, PortSpace::TCP, &plain()).await?;
    establish(&client, &server, &plain()).await.map(|()| (client, server))
}

/// `first` begins, and `second` answers.
pub async fn disconnect(first: &End, second: &End) -> Result<()> {
    first.id.disconnect()?;
    second.gets(Kind::DISCONNECTED).await?;
    second.id.disconnect()?;
    first.gets(Kind::DISCONNECTED).await.map(drop)
}
