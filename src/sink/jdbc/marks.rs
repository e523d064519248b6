//! The sink's side of the table of [marks](Marks).

use super::catalog::TargetName;
use super::target::Target;
use crate::job::JdbcSink;
use crate::model::{Error, Result};
use crate::server::Marks;

/// The target's table of marks, if it has one. Fails if the sink's user may not use it.
pub async fn find(target: &mut dyn Target) -> Result<Option<Marks>> {
    let Some(connection) = target.copier() else { return Ok(None) };
    let marks = Marks::find(connection).await?;
    marks.iter().try_for_each(|marks| marks.check_rights(&connection.endpoint().user))?;
    Ok(marks)
}

pub async fn find_or_create(options: &JdbcSink, target: &mut dyn Target) -> Result<Marks> {
    let found = async {
        let mut created = Ok(());
        if let Some(name) = missing(options, target).await? {
            created = target.create_table(&name, Marks::COLUMNS).await;
        }
        // Another job may have created it at the same moment.
        match find(target).await? {
            Some(marks) => Ok(marks),
            None => created.and(Err(Error::transient("their table was dropped"))),
        }
    };
    found.await.map_err(|error| error.context("cannot mark the sink's writes"))
}

/// Fails if the sink is to mark its writes and could not. Changes nothing.
pub async fn check(options: &JdbcSink, target: &mut dyn Target) -> Result<()> {
    if options.marks_writes {
        missing(options, target).await.map_err(|error| error.context("cannot mark the sink's writes"))?;
    }
    Ok(())
}

/// The table to create, if there is none yet.
async fn missing(options: &JdbcSink, target: &mut dyn Target) -> Result<Option<TargetName>> {
    if find(target).await?.is_some() {
        return Ok(None);
    }
    let name = target.name(options.fixed_schema().unwrap_or_default(), Marks::NAME)?;
    target.check_create(&name).await.map_err(|error| error.context(&name))?;
    Ok(Some(name))
}

/// Removes what says that the sink writes here, because its job is being dropped.
pub async fn forget(options: &JdbcSink, target: &mut dyn Target) -> Result<()> {
    let Some(connection) = target.copier() else { return Ok(()) };
    if let Some(marks) = Marks::find(connection).await?
        && marks.feeds.iter().any(|feed| feed.writer == options.source_id)
    {
        connection.execute(&marks.removal(&options.source_id)).await?;
    }
    Ok(())
}
