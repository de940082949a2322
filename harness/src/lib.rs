//! drydock runs AI agents on tasks in offline containers and scores them.

mod digest;
mod gateway;
mod text;
mod trajectory;
