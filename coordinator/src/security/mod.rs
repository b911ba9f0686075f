//! Who is calling, and what they may do.
//!
//! The [`Authenticator`] turns a password or a token into a [`Principal`], which a session keeps. Rights are
//! checked where names are resolved; paths are judged by [`crate::PathRules`].

mod authenticator;
mod passwords;
mod principal;
#[cfg(test)]
mod tests;

pub(crate) use authenticator::Authenticator;
use passwords::PasswordHash;
pub use passwords::hash_password;
pub use principal::{Principal, User};
