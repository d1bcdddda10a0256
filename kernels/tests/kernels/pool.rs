//! The thread pool.

use std::collections::HashSet;
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use odla_kernels::{Pool, Team};

/// Runs `body` on each of the team's threads at once; hangs unless the team has them all.
fn on_every_thread(team: &Team, body: impl Fn(usize) + Sync) {
    let barrier = Barrier::new(team.threads());
    team.for_each(team.threads(), |_, slot| {
        barrier.wait();
        body(slot);
    });
}

fn slots_used(team: &Team) -> usize {
    let slots = Mutex::new(HashSet::new());
    team.for_each(16, |_, slot| {
        slots.lock().unwrap().insert(slot);
        thread::sleep(Duration::from_micros(200));
    });
    slots.into_inner().unwrap().len()
}

#[test]
fn tasks_that_run_together_can_wait_for_one_another_on_a_busy_pool() {
    let pool = Pool::new(4);
    let lead = || {
        for most in (1..=5).cycle().take(100) {
            let (arrived, expected) = (AtomicUsize::new(0), AtomicUsize::new(0));
            pool.team(3).together(most, |task, count| {
                assert!(task < count && count <= most.min(3));
                expected.store((1 << count) - 1, SeqCst);
                arrived.fetch_add(1 << task, SeqCst);
                while arrived.load(SeqCst) != (1 << count) - 1 {
                    thread::yield_now();
                }
            });
            assert_eq!(arrived.into_inner(), expected.into_inner().max(1));
        }
    };
    thread::scope(|scope| [(); 2].map(|()| scope.spawn(lead)).map(|lead| lead.join().unwrap()));
    pool.team(4).together(3, |_, count| assert_eq!(count, 3));
}

#[test]
fn competing_teams_run_each_task_once_on_a_free_slot() {
    let pool = Pool::new(4);
    let lead = || {
        for round in 0..300 {
            let team = pool.team(3);
            for tasks in [0, 1, 2, round % 50] {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                let taken = [const { AtomicBool::new(false) }; 3];
                team.for_each(tasks, |task, slot| {
                    assert!(slot < tasks && !taken[slot].swap(true, SeqCst));
                    runs[task].fetch_add(1, SeqCst);
                    taken[slot].store(false, SeqCst);
                });
                assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
            }
        }
    };
    thread::scope(|scope| [(); 3].map(|()| scope.spawn(lead)).map(|lead| lead.join().unwrap()));
}

#[test]
fn sleeping_workers_wake_with_names_and_blocked_signals() {
    let pool = Pool::new(3);
    on_every_thread(&pool.team(3), |_| ());
    thread::sleep(Duration::from_millis(20));
    on_every_thread(&pool.team(3), |slot| {
        // SAFETY: all zeros is a valid set, and the mask is only read.
        let is_blocked = unsafe {
            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            libc::sigismember(&mask, libc::SIGTERM) == 1
        };
        let is_named = thread::current().name().unwrap().starts_with("odla-worker");
        assert_eq!((is_blocked, is_named), (slot > 0, slot > 0));
    });
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller() {
    let pool = Pool::new(2);
    let team = pool.team(2);
    for culprit in [0, 1, 1] {
        let run = || on_every_thread(&team, |slot| assert!(slot != culprit, "on purpose"));
        let payload = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
    }
}

#[test]
fn a_seated_thread_takes_the_place_of_a_worker() {
    let (pool, barrier) = (Pool::new(2), Barrier::new(2));
    let _own_seat = pool.seat();
    let team = pool.team(2);
    on_every_thread(&team, |_| ());
    thread::scope(|scope| {
        scope.spawn(|| {
            let _seat = pool.seat();
            barrier.wait();
            barrier.wait();
        });
        barrier.wait();
        let slots = slots_used(&team);
        barrier.wait();
        assert_eq!(slots, 1);
    });
    on_every_thread(&team, |_| ());
}

#[test]
fn a_forked_child_gets_workers_of_its_own() {
    let pool = Pool::new(2);
    on_every_thread(&pool.team(2), |_| ());
    // SAFETY: the child uses only the pool, and leaves without running any destructor.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            on_every_thread(&pool.team(2), |_| ());
            libc::_exit(0);
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}

#[test]
fn every_thread_has_denormals() {
    let half = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5));
    on_every_thread(&Pool::new(2).team(2), |_| assert!(half().is_subnormal()));
}
