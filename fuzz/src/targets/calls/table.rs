//! The calls whose parameters can all be drawn by their types.

use odla_rs::ffi::*;

use super::Session;
use super::draw::{Draw, Keep};

/// Lists functions by their number of parameters, and makes each a step that draws them.
macro_rules! steps {
    ($($parameters:tt: $($function:ident)+;)+) => {
        &[$($(|session| steps!(@call session, $function, $parameters),)+)+]
    };
    (@call $session:ident, $function:ident, ($($parameter:ty),+)) => {{
        let function: unsafe extern "C" fn($($parameter),+) -> _ = $function;
        // SAFETY: a pointer that is drawn is NULL, or has more elements than any call reads.
        unsafe { function($(<$parameter as Draw>::draw($session)),+) }.keep($session)
    }};
}

pub static CALLS: &[fn(&mut Session)] = steps! {
    (_):
        odla_EnterBranchBody odla_EndIf odla_CreateComputation odla_SetActiveComputation
        odla_DestroyComputation odla_CreateContext odla_DestroyContext odla_DestroyExecutable
        odla_SetValueAsOutput odla_SetValuesAsOutput odla_SetValueAsOutputById odla_ReleaseValue
        odla_ReleaseValueById odla_DifferentiateComputation odlax_Cancel;
    (_, _):
        odla_Relu odla_Sigmoid odla_Swish odla_HardSwish odla_Softplus odla_Softsign odla_Mean
        odla_BeginIf odla_BeginLoop odla_CreateLoopVariable odla_Not odla_Inverse odla_Abs odla_Neg
        odla_Sign odla_Floor odla_Ceil odla_Round odla_Reciprocal odla_Sqrt odla_Rsqrt odla_Exp
        odla_Log odla_Erf odla_Sin odla_Cos odla_Tan odla_ASin odla_ACos odla_ATan odla_Sinh
        odla_Cosh odla_Tanh odla_ASinh odla_ACosh odla_ATanh odla_IsNaN
        odla_GetNumOfArgsFromComputation odla_GetNumOfOutputsFromComputation
        odla_GetRuntimeNumOfOutputs odla_LaunchExecutable odla_CreateArgument odla_CreateValue
        odla_CloneValue odla_CloneValueById odla_FindValueById odla_GetValueType
        odla_GetValueTypeById odla_CreateVariable;
    (_, _, _):
        odla_LeakyRelu odla_Elu odla_Celu odla_Gelu odla_ThresholdedRelu odla_Softmax
        odla_LogSoftmax odla_Hardmax odla_Dropout odla_Add odla_Sub odla_Mul odla_Div odla_Pow
        odla_Max odla_Min odla_PRelu odla_SquaredDifference odla_Equal odla_NotEqual odla_Less
        odla_LessOrEqual odla_Greater odla_GreaterOrEqual odla_Cast odla_And odla_Or odla_Xor
        odla_Det odla_Shape odla_Reshape odla_ReshapeDynamic odla_Broadcast odla_ExpandDims
        odla_GetArgFromComputationByIdx odla_GetOutputFromComputationByIdx
        odla_BindValueToArgumentById odla_BindValueToOutputById odla_SetRuntimeShape
        odla_SetRuntimeValueType odla_GetRuntimeShape odla_GetRuntimeValueType
        odla_CompileComputation odla_GetArgFromExecutableByIdx odla_GetOutputFromExecutableByIdx
        odla_SetValueShapeInfo odla_CreateExecutable;
    (_, _, _, _):
        odla_Selu odla_HardSigmoid odla_Shrink odla_Mod odla_Shift odla_EndLoop odla_Einsum
        odla_Transpose odla_Concat odla_Stack odla_Tile odla_TileDynamic odla_Split odla_Clamp
        odla_IsInf odla_ExecuteComputation odla_AsyncExecuteComputation odla_InitValue;
    (_, _, _, _, _):
        odla_Gather odla_GatherElements odla_GatherND odla_Compress odla_Select odla_CumSum
        odla_Squeeze odla_Pad odla_DimsExpand;
    (_, _, _, _, _, _):
        odla_PostProcess odla_Quantize odla_Dequantize odla_Fill odla_OneHot odla_BatchMatMul
        odla_BatchMatmul odla_ArgMax odla_ArgMin odla_ReduceSum odla_ReduceMean odla_ReduceProd
        odla_ReduceMax odla_ReduceMin odla_ReduceSumSquare odla_ReduceLogSum odla_ReduceLogSumExp
        odla_Resize odla_Slice odla_SliceDynamic;
    (_, _, _, _, _, _, _):
        odla_NMS odla_ROIAlign odla_LayerNorm odla_LRN odla_ReduceL1 odla_ReduceL2
        odla_ResizeDynamic odla_NegativeLogLikeliHoodLoss;
    (_, _, _, _, _, _, _, _):
        odla_ROIMaxPool odla_InstanceNormalization odla_LpNormalize odla_TopK odla_MaxPool;
    (_, _, _, _, _, _, _, _, _):
        odla_Gemm odla_GroupNormalization odla_AveragePool odla_MultiHeadAttention;
    (_, _, _, _, _, _, _, _, _, _):
        odla_BatchNormalization;
    (_, _, _, _, _, _, _, _, _, _, _):
        odla_TFIDFVectorize;
    (_, _, _, _, _, _, _, _, _, _, _, _):
        odla_RNN odla_Conv odla_DeConv;
    (_, _, _, _, _, _, _, _, _, _, _, _, _, _):
        odla_GRU;
    (_, _, _, _, _, _, _, _, _, _, _, _, _, _, _):
        odla_LSTM;
    (_): odlax_ReleaseArena odlax_TrimExecutable;
    // Training.
    (_, _): odlax_UpdateVariable odlax_GetNumOfVariables;
    (_, _, _): odlax_Gradients odlax_GetVariableByIdx;
    (_, _, _, _): odlax_MinimizeWithSgd;
    (_, _, _, _, _, _): odlax_MinimizeWithAdam;
    (_, _, _, _, _, _, _, _, _): odlax_RunningBatchNormalization;
};
