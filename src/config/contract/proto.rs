//! Compiles a medium's `.proto` file, and says what its fields are in the terms that a contract needs.

use std::{
    cell::Cell,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::Constant;
use crate::{
    config::source::Source,
    limits,
    text::{self, quoted},
};

/// Finds a proto and its imports in some folders, and reads them in any encoding that users' files have.
struct Folders {
    folders: Vec<PathBuf>,
    files_read: Cell<usize>,
}

impl FileResolver for Folders {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Ok(well_known) = GoogleFileResolver::new().open_file(name) {
            return Ok(well_known);
        }
        let path = self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let path = path.ok_or_else(|| protox::Error::file_not_found(name))?;
        let source = Source::read(&path).map_err(|problem| std::io::Error::other(problem.to_string()))?;
        // The compiler recurses once for each import and for each level of nesting.
        let refusal = if self.files_read.replace(self.files_read.get() + 1) == limits::PROTO_FILES {
            format!("a proto and its imports may be at most {} files", limits::PROTO_FILES)
        } else if brace_depth(&source.text) > limits::PROTO_DEPTH {
            format!("{name}: braces may nest at most {} deep", limits::PROTO_DEPTH)
        } else {
            return File::from_source(name, &source.text);
        };
        Err(std::io::Error::other(refusal).into())
    }
}

fn brace_depth(text: &str) -> usize {
    let depths = text.bytes().scan(0usize, |depth, byte| {
        *depth = depth.saturating_add_signed(isize::from(byte == b'{') - isize::from(byte == b'}'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Compiles a proto. Its imports are looked for beside it, and then in `other_folder`.
pub fn compile(path: &Path, other_folder: &Path) -> Result<DescriptorPool, String> {
    let name =
        path.file_name().filter(|_| path.is_file()).ok_or_else(|| format!("there is no file {}", path.display()))?;
    let folders = vec![path.parent().unwrap_or(other_folder).into(), other_folder.into()];
    let mut compiler = protox::Compiler::with_file_resolver(Folders { folders, files_read: Cell::new(0) });
    match compiler.include_imports(true).open_file(name) {
        Ok(compiler) => Some(compiler.descriptor_pool())
            .filter(|pool| !own_messages(pool).is_empty())
            .ok_or_else(|| format!("{} defines no message", path.display())),
        Err(error) if error.is_file_not_found() => Err(format!("{error:?}; put it beside the proto, under that path")),
        Err(error) if error.is_io() => Err(error.to_string()),
        // Only this form of the error has the file and the line.
        Err(error) => Err(format!("{error:?}")),
    }
}

/// Returns the messages that the medium's own files define.
pub fn own_messages(pool: &DescriptorPool) -> Vec<MessageDescriptor> {
    pool.all_messages().filter(|it| it.package_name() != "google.protobuf" && !it.is_map_entry()).collect()
}

/// Finds a message by its full name, or by its own name if only one has that.
pub fn message(pool: &DescriptorPool, name: &str) -> Result<MessageDescriptor, String> {
    let all = own_messages(pool);
    let namesakes = Vec::from_iter(all.iter().filter(|message| message.name() == name));
    let by_own_name = if let [only] = namesakes[..] { Some(only.clone()) } else { None };
    pool.get_message_by_name(name).or(by_own_name).ok_or_else(|| {
        let names = text::list(all.iter().map(|message| quoted(message.full_name())));
        format!("the proto has no message {}; it has {names}", quoted(name))
    })
}

/// Finds a field of a message. The error lists the fields that exist.
pub fn field(message: &MessageDescriptor, name: &str) -> Result<FieldDescriptor, String> {
    let found = message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name));
    match found {
        Some(field) if field.is_group() => Err(format!("{} is a group, which a contract cannot use", quoted(name))),
        Some(field) => Ok(field),
        None => {
            let names = text::list(message.fields().map(|field| quoted(field.name())));
            Err(format!("{} has no field {}; its fields are {names}", quoted(message.full_name()), quoted(name)))
        }
    }
}

/// Returns the one field of a well-known wrapper such as `Int32Value`, or `None` if the field is not such a wrapper.
pub fn wrapped(field: &FieldDescriptor) -> Option<FieldDescriptor> {
    let Kind::Message(message) = field.kind() else { return None };
    let is_wrapper = message.package_name() == "google.protobuf" && message.name().ends_with("Value");
    message.get_field_by_name("value").filter(|_| is_wrapper)
}

/// Returns the type of a field's values, looking through a wrapper.
pub fn kind(field: &FieldDescriptor) -> Kind {
    wrapped(field).as_ref().unwrap_or(field).kind()
}

pub fn is_repeated(field: &FieldDescriptor) -> bool {
    field.is_list() || field.is_map()
}

/// Returns the number, the truth value or the enum's number that a field has when it is not sent.
pub fn default_number(field: &FieldDescriptor) -> Option<i128> {
    match field.default_value() {
        Value::Bool(flag) => Some(flag.into()),
        Value::I32(number) | Value::EnumNumber(number) => Some(number.into()),
        Value::I64(number) => Some(number.into()),
        Value::U32(number) => Some(number.into()),
        Value::U64(number) => Some(number.into()),
        _ => None,
    }
}

/// Checks that a field of this type can hold the constant, and returns it with an enum's name turned into its number.
pub fn fit(constant: &Constant, kind: &Kind) -> Result<Constant, String> {
    let scalar = Scalar::of(kind);
    match (constant, kind) {
        (Constant::Text(name), Kind::Enum(values)) => match values.get_value_by_name(name) {
            Some(value) => Ok(Constant::Whole(value.number().into())),
            None => {
                let names = text::list(values.values().map(|value| quoted(value.name())));
                Err(format!("{} has no value {}; it has {names}", quoted(values.name()), quoted(name)))
            }
        },
        (Constant::Text(_), Kind::String | Kind::Bytes)
        | (Constant::Bool(_), Kind::Bool)
        | (Constant::Whole(_) | Constant::Float(_), Kind::Float | Kind::Double) => Ok(constant.clone()),
        (Constant::Whole(number), _) if scalar.and_then(Scalar::range).is_some_and(|range| range.contains(number)) => {
            Ok(constant.clone())
        }
        _ => Err(format!("the field is {}, and cannot be {}", describe(kind), constant.to_json())),
    }
}

/// Names a type in a sentence.
pub fn describe(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!("a message of type {}", quoted(message.name())),
        Kind::Enum(values) => format!("an enum of type {}", quoted(values.name())),
        scalar => format!("of type {scalar:?}"),
    }
}

/// The type of a field that is not a message. An enum is an `Int32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Text,
    Bytes,
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
}

impl Scalar {
    pub fn of(kind: &Kind) -> Option<Self> {
        Some(match kind {
            Kind::Message(_) => return None,
            Kind::String => Self::Text,
            Kind::Bytes => Self::Bytes,
            Kind::Bool => Self::Bool,
            Kind::Int32 | Kind::Enum(_) => Self::Int32,
            Kind::Int64 => Self::Int64,
            Kind::Uint32 => Self::Uint32,
            Kind::Uint64 => Self::Uint64,
            Kind::Sint32 => Self::Sint32,
            Kind::Sint64 => Self::Sint64,
            Kind::Fixed32 => Self::Fixed32,
            Kind::Fixed64 => Self::Fixed64,
            Kind::Sfixed32 => Self::Sfixed32,
            Kind::Sfixed64 => Self::Sfixed64,
            Kind::Float => Self::Float,
            Kind::Double => Self::Double,
        })
    }

    /// Returns the numbers that an integer type holds, or `None` for any other type.
    #[inline]
    pub fn range(self) -> Option<RangeInclusive<i128>> {
        match self {
            Self::Int32 | Self::Sint32 | Self::Sfixed32 => Some(i32::MIN.into()..=i32::MAX.into()),
            Self::Int64 | Self::Sint64 | Self::Sfixed64 => Some(i64::MIN.into()..=i64::MAX.into()),
            Self::Uint32 | Self::Fixed32 => Some(0..=u32::MAX.into()),
            Self::Uint64 | Self::Fixed64 => Some(0..=u64::MAX.into()),
            Self::Text | Self::Bytes | Self::Bool | Self::Float | Self::Double => None,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Bytes)
    }
}
