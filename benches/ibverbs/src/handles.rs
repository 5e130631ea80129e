//! The calls through verbsim.

use verbsim::{Completion, Context, Cq, Lkey, QpConfig, QpType, Recv, Result, Sge, Status, Wr};

use crate::{LEN, LIST, LKEY, Shape};

pub fn run(shape: Shape, requests: u64) -> Result<u64> {
    let context = Context::open(&verbsim::hw::devices()?[0])?;
    let cq = context.create_cq(LIST as u32)?;
    let qp = context.alloc_pd()?.create_qp(&QpConfig::new(QpType::RC).cq(&cq))?;
    match shape {
        Shape::Send => one_by_one(&cq, requests, |id| qp.post(send(id))),
        Shape::Recv => one_by_one(&cq, requests, |id| qp.post_recv(recv(id))),
        Shape::SendList => in_lists(&cq, requests, send, |list| Ok(qp.post_list(list)?)),
        Shape::RecvList => in_lists(&cq, requests, recv, |list| Ok(qp.post_recv_list(list)?)),
    }
}

fn entry(id: u64) -> Sge {
    Sge { addr: id, len: LEN, lkey: Lkey(LKEY) }
}

fn send(id: u64) -> Wr<'static> {
    Wr::send(entry(id)).id(id).signaled()
}

fn recv(id: u64) -> Recv {
    Recv::new(entry(id)).id(id)
}

fn id_of(completion: &Completion) -> u64 {
    assert!(completion.status() == Status::SUCCESS);
    completion.wr_id()
}

#[inline(never)]
fn one_by_one(cq: &Cq, requests: u64, post: impl Fn(u64) -> Result<()>) -> Result<u64> {
    let mut sum = 0;
    for id in 0..requests {
        post(id)?;
        if let Some(completion) = &cq.try_next()? {
            sum += id_of(completion);
        }
    }
    Ok(sum)
}

#[inline(never)]
fn in_lists<R>(
    cq: &Cq,
    requests: u64,
    make: impl Fn(u64) -> R,
    post: impl Fn(&[R]) -> Result<()>,
) -> Result<u64> {
    let (mut sum, mut list, mut polled) = (0, Vec::new(), Vec::new());
    for first in (0..requests).step_by(LIST) {
        list.clear();
        list.extend((first..first + LIST as u64).map(&make));
        post(&list)?;
        polled.clear();
        cq.poll(&mut polled, LIST)?;
        sum += polled.iter().map(id_of).sum::<u64>();
    }
    Ok(sum)
}
