//! The `user` command.

use std::io::{self, Write};

use anyhow::Result;
use clap::Subcommand;
use tapline_analytics_server::Role;
use tapline_analytics_server::users::{UserChange, Users, change_user};
use tapline_analytics_store::Store;
use tapline_analytics_store::output::escape_for_terminal;

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a user and print its token; from then on, every client of the API needs a token
    Add {
        name: String,
        #[arg(long, value_enum, ignore_case = true)]
        role: Role,
        /// For a user who signs in only through a reverse proxy
        #[arg(long)]
        no_token: bool,
    },
    /// Print each user's name and role
    List,
    /// Change a user's role
    SetRole {
        name: String,
        #[arg(value_enum, ignore_case = true)]
        role: Role,
    },
    /// Revoke a user's token, and print a new one
    ResetToken { name: String },
    /// Remove a user, and revoke its token
    Remove { name: String },
}

pub async fn run_user_command(store: &Store, command: UserCommand) -> Result<()> {
    let (name, change) = match command {
        UserCommand::List => return print_users(store).await,
        UserCommand::Add { name, role, no_token } => (name, UserChange::Add { role, has_token: !no_token }),
        UserCommand::SetRole { name, role } => (name, UserChange::SetRole(role)),
        UserCommand::ResetToken { name } => (name, UserChange::ResetToken),
        UserCommand::Remove { name } => (name, UserChange::Remove),
    };
    if let Some(token) = change_user(store, &name, change).await? {
        tracing::info!("the store keeps only a hash of this token, so it cannot be shown again");
        writeln!(io::stdout(), "{token}")?;
    }
    Ok(())
}

async fn print_users(store: &Store) -> Result<()> {
    for (name, user) in Users::load(store).await?.unwrap_or_default().0 {
        let credential = if user.has_token() { "token" } else { "proxy only" };
        writeln!(io::stdout(), "{}\t{}\t{credential}", escape_for_terminal(&name), user.role)?;
    }
    Ok(())
}
