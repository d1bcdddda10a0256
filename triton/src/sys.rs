//! The part of Triton's C API that the backend calls. The server has these symbols.

use std::ffi::{c_char, c_int, c_void};

/// The version that these declarations need.
pub const API_VERSION: [u32; 2] = [1, 16];
pub const CONFIG_VERSION: u32 = 1;

pub const MEMORY_CPU: c_int = 0;
pub const MEMORY_GPU: c_int = 2;
pub const INSTANCE_CPU: c_int = 1;
pub const INSTANCE_GPU: c_int = 2;
pub const SEQUENCE_START: u32 = 1;
pub const SEQUENCE_END: u32 = 2;
pub const RELEASE_ALL: u32 = 1;
pub const RESPONSE_FINAL: u32 = 1;

pub const LOG_INFO: c_int = 0;
pub const LOG_WARN: c_int = 1;
pub const LOG_ERROR: c_int = 2;

pub const ERROR_INTERNAL: c_int = 1;
pub const ERROR_NOT_FOUND: c_int = 2;
pub const ERROR_INVALID_ARG: c_int = 3;
pub const ERROR_UNAVAILABLE: c_int = 4;
pub const ERROR_UNSUPPORTED: c_int = 5;
pub const ERROR_CANCELLED: c_int = 7;

macro_rules! opaque {
    ($($name:ident),+) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )+};
}

opaque!(Backend, Error, Input, Instance, Message, Model, Output, Request, Response);

/// NULL, or an error that the caller owns.
pub type Status = *mut Error;
pub type Text = *const c_char;

unsafe extern "C" {
    pub fn TRITONSERVER_ErrorNew(code: c_int, message: Text) -> Status;
    pub fn TRITONSERVER_ErrorCode(error: Status) -> c_int;
    pub fn TRITONSERVER_ErrorMessage(error: Status) -> Text;
    pub fn TRITONSERVER_ErrorDelete(error: Status);
    pub fn TRITONSERVER_LogMessage(level: c_int, file: Text, line: c_int, message: Text) -> Status;
    pub fn TRITONSERVER_MessageNewFromSerializedJson(
        message: &mut *mut Message,
        json: *const u8,
        len: usize,
    ) -> Status;
    pub fn TRITONSERVER_MessageSerializeToJson(
        message: *mut Message,
        json: &mut *const u8,
        len: &mut usize,
    ) -> Status;
    pub fn TRITONSERVER_MessageDelete(message: *mut Message) -> Status;

    pub fn TRITONBACKEND_ApiVersion(major: &mut u32, minor: &mut u32) -> Status;
    pub fn TRITONBACKEND_BackendConfig(backend: *mut Backend, config: &mut *mut Message) -> Status;

    pub fn TRITONBACKEND_ModelBackend(model: *mut Model, backend: &mut *mut Backend) -> Status;
    pub fn TRITONBACKEND_ModelRepository(
        model: *mut Model,
        kind: &mut c_int,
        path: &mut Text,
    ) -> Status;
    pub fn TRITONBACKEND_ModelVersion(model: *mut Model, version: &mut u64) -> Status;
    pub fn TRITONBACKEND_ModelConfig(
        model: *mut Model,
        version: u32,
        config: &mut *mut Message,
    ) -> Status;
    pub fn TRITONBACKEND_ModelAutoCompleteConfig(model: *mut Model, completes: &mut bool)
    -> Status;
    pub fn TRITONBACKEND_ModelSetConfig(
        model: *mut Model,
        version: u32,
        config: *mut Message,
    ) -> Status;
    pub fn TRITONBACKEND_ModelState(model: *mut Model, state: &mut *mut c_void) -> Status;
    pub fn TRITONBACKEND_ModelSetState(model: *mut Model, state: *mut c_void) -> Status;

    pub fn TRITONBACKEND_ModelInstanceModel(
        instance: *mut Instance,
        model: &mut *mut Model,
    ) -> Status;
    pub fn TRITONBACKEND_ModelInstanceKind(instance: *mut Instance, kind: &mut c_int) -> Status;
    pub fn TRITONBACKEND_ModelInstanceDeviceId(instance: *mut Instance, device: &mut i32)
    -> Status;
    pub fn TRITONBACKEND_ModelInstanceState(
        instance: *mut Instance,
        state: &mut *mut c_void,
    ) -> Status;
    pub fn TRITONBACKEND_ModelInstanceSetState(
        instance: *mut Instance,
        state: *mut c_void,
    ) -> Status;
    pub fn TRITONBACKEND_ModelInstanceReportStatistics(
        instance: *mut Instance,
        request: *mut Request,
        succeeded: bool,
        start: u64,
        compute_start: u64,
        compute_end: u64,
        end: u64,
    ) -> Status;
    pub fn TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance: *mut Instance,
        rows: u64,
        start: u64,
        compute_start: u64,
        compute_end: u64,
        end: u64,
    ) -> Status;

    pub fn TRITONBACKEND_RequestCorrelationId(request: *mut Request, id: &mut u64) -> Status;
    pub fn TRITONBACKEND_RequestCorrelationIdString(request: *mut Request, id: &mut Text)
    -> Status;
    pub fn TRITONBACKEND_RequestFlags(request: *mut Request, flags: &mut u32) -> Status;
    pub fn TRITONBACKEND_RequestIsCancelled(
        request: *mut Request,
        is_cancelled: &mut bool,
    ) -> Status;
    pub fn TRITONBACKEND_RequestInputCount(request: *mut Request, count: &mut u32) -> Status;
    pub fn TRITONBACKEND_RequestInputByIndex(
        request: *mut Request,
        index: u32,
        input: &mut *mut Input,
    ) -> Status;
    pub fn TRITONBACKEND_RequestOutputCount(request: *mut Request, count: &mut u32) -> Status;
    pub fn TRITONBACKEND_RequestOutputName(
        request: *mut Request,
        index: u32,
        name: &mut Text,
    ) -> Status;
    pub fn TRITONBACKEND_RequestRelease(request: *mut Request, flags: u32) -> Status;
    pub fn TRITONBACKEND_InputProperties(
        input: *mut Input,
        name: &mut Text,
        datatype: &mut c_int,
        shape: &mut *const i64,
        rank: &mut u32,
        bytes: &mut u64,
        buffers: &mut u32,
    ) -> Status;
    pub fn TRITONBACKEND_InputBuffer(
        input: *mut Input,
        index: u32,
        start: &mut *const u8,
        bytes: &mut u64,
        memory: &mut c_int,
        device: &mut i64,
    ) -> Status;

    pub fn TRITONBACKEND_ResponseNew(response: &mut *mut Response, request: *mut Request)
    -> Status;
    pub fn TRITONBACKEND_ResponseOutput(
        response: *mut Response,
        output: &mut *mut Output,
        name: Text,
        datatype: c_int,
        shape: *const i64,
        rank: u32,
    ) -> Status;
    pub fn TRITONBACKEND_OutputBuffer(
        output: *mut Output,
        start: &mut *mut u8,
        bytes: u64,
        memory: &mut c_int,
        device: &mut i64,
    ) -> Status;
    pub fn TRITONBACKEND_ResponseSend(response: *mut Response, flags: u32, error: Status)
    -> Status;
}
