//! The plugin's Protocol Buffers messages. Its strings are declared as bytes, which is the same on
//! the wire: they are in the database's encoding, and so they share the frame's buffer.

use bytes::Bytes;

pub const INSERT: i32 = 0;
pub const UPDATE: i32 = 1;
pub const DELETE: i32 = 2;
pub const BEGIN: i32 = 3;
pub const COMMIT: i32 = 4;

/// The fields of a [`Row`] that tell a commit.
#[derive(prost::Message)]
pub struct Header {
    #[prost(uint32, tag = "1")]
    pub transaction_id: u32,
    #[prost(int64, tag = "2")]
    pub commit_time: i64,
    #[prost(int32, optional, tag = "4")]
    pub op: Option<i32>,
}

#[derive(prost::Message)]
pub struct Row {
    #[prost(bytes = "bytes", tag = "3")]
    pub table: Bytes,
    #[prost(int32, optional, tag = "4")]
    pub op: Option<i32>,
    #[prost(message, repeated, tag = "5")]
    pub new_tuple: Vec<Column>,
    #[prost(message, repeated, tag = "6")]
    pub old_tuple: Vec<Column>,
    #[prost(message, repeated, tag = "7")]
    pub new_typeinfo: Vec<TypeInfo>,
}

#[derive(prost::Message)]
pub struct Column {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(uint32, tag = "2")]
    pub type_oid: u32,
    #[prost(oneof = "Value", tags = "3, 4, 5, 6, 7, 8, 9, 10, 11")]
    pub value: Option<Value>,
}

#[derive(prost::Oneof)]
pub enum Value {
    #[prost(int32, tag = "3")]
    Int32(i32),
    #[prost(int64, tag = "4")]
    Int64(i64),
    #[prost(float, tag = "5")]
    Float(f32),
    #[prost(double, tag = "6")]
    Double(f64),
    #[prost(bool, tag = "7")]
    Bool(bool),
    #[prost(bytes = "bytes", tag = "8")]
    String(Bytes),
    #[prost(bytes = "bytes", tag = "9")]
    Bytes(Bytes),
    #[prost(message, tag = "10")]
    Point(Point),
    /// An unchanged TOAST value.
    #[prost(bool, tag = "11")]
    Missing(bool),
}

#[derive(prost::Message)]
pub struct Point {
    #[prost(double, tag = "1")]
    pub x: f64,
    #[prost(double, tag = "2")]
    pub y: f64,
}

#[derive(prost::Message)]
pub struct TypeInfo {
    /// The type as `format_type` prints it.
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
}
