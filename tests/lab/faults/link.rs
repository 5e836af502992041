//! The network between the agent and the coordinators: it spreads connections over them, and can be cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    thread,
    time::Duration,
};

#[derive(Clone, Copy)]
pub enum State {
    Open,
    /// Nothing passes, and nobody is told.
    Stalled,
    /// Connections break.
    Severed,
}

pub struct Link(Arc<AtomicU8>);

impl Link {
    pub fn new(address: &str, coordinators: [String; 2]) -> Self {
        let (listener, state) = (
            TcpListener::bind(address).unwrap(),
            Arc::new(AtomicU8::new(State::Open as u8)),
        );
        let shared = state.clone();
        thread::spawn(move || {
            for (agent, turn) in listener.incoming().flatten().zip(0..) {
                let Ok(coordinator) = TcpStream::connect(&coordinators[turn % 2]) else {
                    continue;
                };
                for (from, to) in [(&agent, &coordinator), (&coordinator, &agent)] {
                    let (from, to, state) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        shared.clone(),
                    );
                    thread::spawn(move || carry(from, to, &state));
                }
            }
        });
        Self(state)
    }

    pub fn set(&self, state: State) {
        self.0.store(state as u8, Ordering::Relaxed);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, state: &AtomicU8) {
    let (pause, mut buffer) = (Duration::from_millis(20), [0; 16384]);
    let is = |wanted: State| state.load(Ordering::Relaxed) == wanted as u8;
    let _ = (from.set_read_timeout(Some(pause)), to.set_nodelay(true));
    while !is(State::Severed) {
        let count = match from.read(&mut buffer) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
            Ok(0) | Err(_) => break,
            Ok(count) => count,
        };
        while is(State::Stalled) {
            thread::sleep(pause);
        }
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
