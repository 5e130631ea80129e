//! Events, and the thread that waits.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::*;
use crate::event::subject_of;
use crate::reactor::{self, Awaited, Reactor};
use crate::sys::RawAsyncEvent;

#[test]
fn an_event_names_its_object_and_an_unknown_one_follows_no_pointer() {
    assert_eq!(size_of::<RawAsyncEvent>(), size_of::<ibv_async_event>());
    let (mut event, mut qp) = (RawAsyncEvent::zeroed(), unsafe { mem::zeroed::<ibv_qp>() });
    event.event_type = 99;
    assert_eq!(unsafe { subject_of(&event) }, Subject::Device);
    qp.qp_context = sys::user_context(Tag(7));
    (event.event_type, event.element.qp) = (EventKind::QP_ACCESS_ERR.0, &raw mut qp);
    assert_eq!(unsafe { subject_of(&event) }, Subject::Qp(Tag(7)));
    let mut wq = unsafe { mem::zeroed::<ibv_wq>() };
    wq.wq_context = sys::user_context(Tag(8));
    (event.event_type, event.element.wq) = (EventKind::WQ_FATAL.0, &raw mut wq);
    assert_eq!(unsafe { subject_of(&event) }, Subject::Wq(Tag(8)));
}

#[test]
fn the_reactor_wakes_for_a_descriptor_and_a_time_and_not_for_an_ended_watch() {
    struct Sender(mpsc::Sender<&'static str>, &'static str);
    impl Wake for Sender {
        fn wake(self: Arc<Self>) {
            self.0.send(self.1).unwrap();
        }
    }
    let (reactor, (sender, woken), (reader, mut writer)) =
        (Reactor::default(), mpsc::channel(), std::io::pipe().unwrap());
    let watch = |awaited, name| {
        reactor.watch(awaited, Waker::from(Arc::new(Sender(sender.clone(), name)))).unwrap()
    };
    let next = || woken.recv_timeout(Duration::from_secs(60)).unwrap();

    reactor.unwatch(watch(Awaited::Readable(reader.as_raw_fd()), "ended"));
    watch(Awaited::Readable(reader.as_raw_fd()), "descriptor");
    watch(Awaited::Time(Duration::MAX), "never");
    watch(Awaited::Time(reactor::now() + Duration::from_millis(1)), "time");
    assert_eq!(next(), "time");
    writer.write_all(b"x").unwrap();
    assert_eq!(next(), "descriptor");

    // The thread ends, and drops the last waker unwoken.
    drop((reactor, sender));
    assert_eq!(
        woken.recv_timeout(Duration::from_secs(60)),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
}
