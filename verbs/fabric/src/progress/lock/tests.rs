//! Who gets the value, and when.

use std::os::fd::{AsFd, BorrowedFd};
use std::thread;

use super::*;
use crate::progress::{Poller, Sleep, Sleeper};

struct Tally(u32, Poller);

impl Sleeper for Tally {
    fn arm(&mut self) -> Sleep {
        Sleep::UntilWoken
    }
    fn disarm(&mut self) {}
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}

impl Progress for Tally {
    fn wants_service(&self) -> bool {
        true
    }
    fn serve(&mut self) -> bool {
        self.0 += 1;
        true
    }
    fn poller(&self) -> &Poller {
        &self.1
    }
}

fn serve_all() {
    others::for_each(|other| assert!(other.serve()));
}

#[test]
fn a_value_is_served_unless_it_is_borrowed() {
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    serve_all();
    let borrowed = lock.borrow().unwrap();
    serve_all();
    assert_eq!((*borrowed).0, 1);
    assert!(lock.borrow_mut().is_none());
}

#[test]
fn a_value_is_served_by_the_thread_that_used_it_last() {
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    let used_elsewhere = thread::spawn(move || {
        serve_all();
        assert_eq!((*lock.borrow().unwrap()).0, 0);
        serve_all();
        lock
    });
    let lock = used_elsewhere.join().unwrap();
    serve_all();
    assert_eq!((*lock.borrow().unwrap()).0, 1);
    serve_all();
    assert_eq!((*lock.borrow().unwrap()).0, 2);
}

#[test]
fn shares_and_service_threads_on_several_threads_never_overlap() {
    const EACH: u32 = 2000;
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    let add = |tally: &mut Tally| {
        let before = std::hint::black_box(tally.0);
        (0..50).for_each(|_| std::hint::spin_loop());
        tally.0 = before + 1;
    };
    thread::scope(|scope| {
        for (share, visits) in [false, false, true].map(|visits| (lock.share(), visits)) {
            scope.spawn(move || {
                let signal = Arc::new(Signal::new().unwrap());
                let attempt = || match visits {
                    true => share.visit(Some(&signal), add),
                    false => share.borrow_mut().map(|mut tally| add(&mut tally)),
                };
                for _ in 0..EACH {
                    while attempt().is_none() {
                        thread::yield_now();
                    }
                }
            });
        }
    });
    assert!(lock.is_alone());
    assert_eq!((*lock.borrow().unwrap()).0, 3 * EACH);
}

#[test]
fn threads_wait_for_each_other_through_one_share_while_the_bias_comes_and_goes() {
    const BURSTS: u32 = 20;
    const BURST: u32 = 3000;
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..BURSTS {
                    for _ in 0..BURST {
                        let mut tally = lock.borrow_mut().unwrap();
                        tally.deref_mut().0 = std::hint::black_box(tally.deref().0) + 1;
                    }
                    thread::sleep(Duration::from_micros(100));
                }
            });
        }
    });
    assert_eq!((*lock.borrow().unwrap()).0, 3 * BURSTS * BURST);
}

#[test]
fn a_thread_that_is_left_alone_gets_the_bias_back() {
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    let is_contended = || lock.borrow_mut().unwrap().is_contended();
    assert!(!is_contended());
    assert!(thread::scope(|scope| scope.spawn(is_contended).join().unwrap()));
    assert!(is_contended());
    assert!((0..1000).any(|_| !is_contended()));
}

#[test]
fn another_thread_gets_in_while_a_guard_lets_go_and_this_one_never_gets_in_twice() {
    let lock = BiasedLock::new(Tally(0, Poller::new().unwrap()));
    let mut guard = lock.borrow_mut().unwrap();
    guard.unlocked(|| {
        thread::scope(|scope| drop(scope.spawn(|| lock.borrow_mut().unwrap().serve())));
    });
    assert_eq!((*guard).0, 1);
    assert!(lock.borrow().is_none() && lock.borrow_mut().is_none());
    drop(guard);
    let readers = [lock.borrow(), lock.borrow()];
    assert!(readers.iter().all(Option::is_some) && lock.borrow_mut().is_none());
}

#[test]
fn news_is_taken_at_the_next_call_that_asks_for_it_and_then_costs_nothing() {
    let (lock, signal) =
        (BiasedLock::new(Tally(0, Poller::new().unwrap())), Signal::new().unwrap());
    let count = || (*lock.borrow_mut_after(|tally| tally.0 += 1).unwrap()).0;
    lock.interrupt_on(&signal);
    assert_eq!([count(), count()], [1, 1]);
    thread::scope(|scope| drop(scope.spawn(|| signal.raise())));
    drop(lock.borrow_mut());
    assert_eq!([count(), count()], [2, 2]);
}
