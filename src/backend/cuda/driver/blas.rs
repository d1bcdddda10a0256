//! cuBLASLt, which is faster on large 16-bit products where it is installed.

use std::ffi::c_void;
use std::ptr;

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::{self, cublasLtContext, cublasStatus_t, cudaDataType_t};

use super::{Gpu, Queue, Shared, libraries};
use crate::error::{Result, error};
use crate::tensor::DType;

/// `CUBLAS_OP_T`.
const TRANSPOSED: i32 = 1;

/// The library's state for one GPU.
#[derive(Debug)]
pub struct Blas(Shared<cublasLtContext>);

/// result = x · weightsᵀ + bias, all of one 16-bit type and row-major. The result is dense.
#[derive(Clone, Copy, Debug)]
pub struct BlasProduct {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// The elements from one row to the next, of x and of the weights.
    pub steps: [usize; 2],
}

/// A descriptor, with the function that destroys it.
struct Descriptor<T>(*mut T, unsafe fn(*mut T) -> cublasStatus_t);

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { self.1(self.0) };
    }
}

fn check(status: cublasStatus_t) -> Result<()> {
    status.result().map_err(|_| error!(Failure, "cuBLASLt gave {status:?}"))
}

impl Blas {
    /// The bytes that a product may use besides its operands.
    pub const WORKSPACE: usize = 4 << 20;

    /// The library, if it is installed and works.
    pub fn get(gpu: &'static Gpu) -> Option<&'static Self> {
        let load = || {
            libraries::preload("cublasLt", gpu.driver_version);
            let (_current, mut handle) = (gpu.enter().ok()?, ptr::null_mut());
            // SAFETY: its initialisers are sound, and the result is written to a pointer.
            let works = unsafe {
                sys::is_culib_present() && check(sys::cublasLtCreate(&mut handle)).is_ok()
            };
            works.then_some(Self(Shared(handle)))
        };
        gpu.blas.get_or_init(load).as_ref()
    }

    /// Starts a product. The bias may be 0, for none.
    ///
    /// # Safety
    /// The addresses are those of the operands and of a workspace, and stay valid.
    pub unsafe fn multiply(
        &self,
        queue: &Queue,
        BlasProduct { dtype, rows, columns, depth, steps }: BlasProduct,
        [result, x, weights, bias, workspace]: [u64; 5],
    ) -> Result<()> {
        use cudaDataType_t::{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
        let element = if dtype == DType::F16 { CUDA_R_16F } else { CUDA_R_16BF };
        let at = |address: u64| ptr::with_exposed_provenance_mut::<c_void>(address as usize);
        // SAFETY: the caller's contract. Each attribute has the size that is given for it.
        unsafe {
            // To the library, whose matrices are column-major, each is transposed.
            let layout = |height: usize, width: usize, step: usize| {
                let (mut own, [height, width]) =
                    (ptr::null_mut(), [height, width].map(|n| n as u64));
                check(sys::cublasLtMatrixLayoutCreate(
                    &mut own,
                    element,
                    height,
                    width,
                    step as i64,
                ))?;
                Result::<_>::Ok(Descriptor(own, sys::cublasLtMatrixLayoutDestroy))
            };
            let (left, right) = (layout(depth, columns, steps[1])?, layout(depth, rows, steps[0])?);
            let (sums, mut own) = (layout(columns, rows, columns)?, ptr::null_mut());
            let arithmetic = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
            check(sys::cublasLtMatmulDescCreate(&mut own, arithmetic, CUDA_R_32F))?;
            let product = Descriptor(own, sys::cublasLtMatmulDescDestroy);
            let set = |which, value: &[u8]| {
                check(sys::cublasLtMatmulDescSetAttribute(
                    own,
                    which,
                    value.as_ptr().cast(),
                    value.len(),
                ))
            };
            set(CUBLASLT_MATMUL_DESC_TRANSA, &TRANSPOSED.to_ne_bytes())?;
            if bias != 0 {
                let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
                set(CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes())?;
                set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes())?;
            }
            // It must start at a multiple of 256.
            let (workspace, room) = (workspace.next_multiple_of(256), Self::WORKSPACE - 256);
            let [one, zero] = [&1.0_f32, &0.0].map(|factor| ptr::from_ref(factor).cast());
            #[rustfmt::skip]
            let status = sys::cublasLtMatmul(
                self.0.0, product.0, one, at(weights), left.0, at(x), right.0,
                zero, at(result), sums.0, at(result), sums.0,
                ptr::null(), at(workspace), room, queue.stream.0.cast(),
            );
            check(status)
        }
    }
}
