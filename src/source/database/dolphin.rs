//! The columns whose values the dolphin extension does not print as they are stored.

use crate::model::{Column, Spelling, TableName};
use crate::server::Dolphin;
use crate::server::catalog::ColumnInfo;
use crate::source::Finding;

pub fn of_column(dolphin: Dolphin, table: &TableName, info: &ColumnInfo) -> Option<Finding> {
    let Column { name, ty, .. } = &info.column;
    let refuse = |why| {
        Finding::error(format!("column {name} of {table} {why}, or leave it out with column.exclude.list"))
    };
    if dolphin.misprints(ty) {
        return Some(refuse(
            "is a tinyint, and this release of dolphin prints -1 as 255. Upgrade openGauss, make the column a smallint",
        ));
    }
    if info.has_own_charset {
        return Some(refuse(
            "has another character set than its database, and the server streams it unconverted. \
             Give the column the database's character set",
        ));
    }
    Dolphin::abridges(ty).then(|| match ty.spelling {
        Spelling::Float4 => Finding::warning(format!(
            "column {name} of {table} is a float, of which dolphin prints eight digits at most. A value that needs \
             nine arrives as its neighbour, which `gauss-cdc verify` reports. To have every bit, make the column a double"
        )),
        _ => refuse("is a year(2), which dolphin prints without its century. Make the column a year"),
    })
}
