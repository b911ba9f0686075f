//! Spares the compiler from proving, again and again, that a huge type may cross threads.
//!
//! A future is `Send` if all that it holds is. For a syntax tree or an expression the proof visits hundreds of
//! mutually recursive types, and is not cached: repeated for each future, it takes minutes.

use std::ops::Deref;

/// A value that was shown to be `Send` and `Sync` once, when it was wrapped.
#[derive(Debug)]
pub struct Sendable<T>(T);

impl<T: Send + Sync> Sendable<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Sendable<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Sendable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

// SAFETY: `new` is the only way to make one, and requires `T: Send`.
unsafe impl<T> Send for Sendable<T> {}
// SAFETY: `new` is the only way to make one, and requires `T: Sync`.
unsafe impl<T> Sync for Sendable<T> {}
