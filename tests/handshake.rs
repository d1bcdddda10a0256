//! The executors' handshake, under every interleaving that loom finds.

use std::collections::VecDeque;
use std::time::Instant;

use handshake::{Handshake, Patience, Refusal};
use loom::sync::{self, Arc, Condvar, Mutex};
use loom::thread::{self, JoinHandle};

#[path = "../src/serve/handshake.rs"]
mod handshake;

const FOREVER: Patience = Patience::Until(None);

/// Stands in for the channel, which loom cannot see into.
#[derive(Default)]
struct Channel {
    /// The requests, and whether the sender is gone.
    state: Mutex<(VecDeque<u8>, bool)>,
    changed: Condvar,
}

struct Sender(Arc<Channel>);

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().1 = true;
        self.0.changed.notify_one();
    }
}

impl Channel {
    fn receive(&self) -> Option<u8> {
        let mut state = self.state.lock().unwrap();
        while state.0.is_empty() && !state.1 {
            state = self.changed.wait(state).unwrap();
        }
        state.0.pop_front()
    }
}

/// An executor with one thread and one place in its queue.
struct Executor {
    handshake: Handshake<Sender, JoinHandle<()>>,
    /// Not a lock of loom's, so that it orders nothing.
    finished: std::sync::Mutex<Vec<u8>>,
}

impl Executor {
    fn start(callback: fn(&Self, u8)) -> Arc<Self> {
        let channel = Arc::new(Channel::default());
        let handshake = Handshake::new(Sender(channel.clone()), 1);
        let executor = Arc::new(Self { handshake, finished: Default::default() });
        let own = executor.clone();
        executor.handshake.enlist(thread::spawn(move || {
            while let Some(request) = channel.receive() {
                own.handshake.taken(1);
                own.finished.lock().unwrap().push(request);
                callback(&own, request);
            }
            own.handshake.thread_done();
        }));
        executor
    }

    fn submit(&self, request: u8, patience: Patience) -> Result<(), Refusal> {
        self.handshake.admit(patience, |Sender(channel)| {
            let mut state = channel.state.lock().unwrap();
            assert!(state.0.is_empty() || matches!(patience, Patience::Overdraw));
            state.0.push_back(request);
            drop(state);
            channel.changed.notify_one();
        })
    }

    /// The requests that had finished when `mark_done` returned, and the threads that it joined.
    fn destroy(&self) -> (Vec<u8>, usize) {
        let threads = self.handshake.mark_done(true);
        let finished = self.finished.lock().unwrap().clone();
        (finished, threads.into_iter().flat_map(JoinHandle::join).count())
    }
}

/// Does `action` on another thread.
fn meanwhile<T: 'static>(executor: &Arc<Executor>, action: fn(&Executor) -> T) -> JoinHandle<T> {
    let executor = executor.clone();
    thread::spawn(move || action(&executor))
}

fn check(scenario: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(scenario);
}

#[test]
fn a_request_is_either_refused_or_finished_before_the_end() {
    check(|| {
        let executor = Executor::start(|_, _| {});
        let submitter = meanwhile(&executor, |executor| {
            (1..=2).filter(|&request| executor.submit(request, FOREVER).is_ok()).collect::<Vec<_>>()
        });
        let destroyed = executor.destroy();
        assert_eq!(destroyed, (submitter.join().unwrap(), 1));
        assert_eq!(executor.submit(3, FOREVER), Err(Refusal::Closed));
    });
}

#[test]
fn every_blocked_submitter_gets_a_place() {
    check(|| {
        let executor = Executor::start(|_, _| {});
        executor.submit(1, FOREVER).unwrap();
        let other = meanwhile(&executor, |executor| executor.submit(2, FOREVER));
        executor.submit(3, FOREVER).and(other.join().unwrap()).unwrap();
        assert_eq!(executor.destroy().0.len(), 3);
    });
}

#[test]
fn an_impatient_submitter_is_queued_or_told_that_the_queue_is_full() {
    check(|| {
        let executor = Executor::start(|_, _| {});
        executor.submit(1, FOREVER).unwrap();
        let expected = match executor.submit(2, Patience::Until(Some(Instant::now()))) {
            Ok(()) => vec![1, 2],
            Err(Refusal::Full) => vec![1],
            Err(Refusal::Closed) => panic!("nobody closed the queue"),
        };
        assert_eq!(executor.destroy().0, expected);
    });
}

#[test]
fn two_destroyers_both_wait_and_one_joins() {
    check(|| {
        let executor = Executor::start(|_, _| {});
        executor.submit(1, FOREVER).unwrap();
        let other = meanwhile(&executor, Executor::destroy);
        let (own, other) = (executor.destroy(), other.join().unwrap());
        assert_eq!((own.0, other.0, own.1 + other.1), (vec![1], vec![1], 1));
    });
}

#[test]
fn a_callback_may_overfill_the_queue_and_then_close_it() {
    check(|| {
        let executor = Executor::start(|executor, request| {
            if request == 1 {
                let accepted = [2, 3].map(|next| executor.submit(next, Patience::Overdraw));
                assert_eq!(accepted, [Ok(()); 2]);
                executor.handshake.mark_done(false);
            }
        });
        executor.submit(1, FOREVER).unwrap();
        // This fills the queue until the callback closes it.
        let accepted = (4..6).filter(|&request| executor.submit(request, FOREVER).is_ok()).count();
        while !executor.finished.lock().unwrap().contains(&2) {
            thread::yield_now();
        }
        assert_eq!(executor.destroy().0.len(), 3 + accepted);
    });
}
