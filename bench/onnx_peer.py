"""ONNX Runtime's RoiAlign, which has no backward. It keeps its default settings, and so reuses its outputs' memory."""

import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor

from gatherfuse._workloads.case import Function

VERSION = f"ONNX Runtime {onnxruntime.__version__}"


def pool(input: Tensor, _: Tensor, size: tuple[int, int], scale: float, ratio: int, aligned: bool) -> Function:
    """For these options alone, at torch's present thread count. It takes float32, or float64 if the input is that."""
    node = helper.make_node(
        "RoiAlign",
        ["input", "boxes", "images"],
        ["output"],
        output_height=size[0],
        output_width=size[1],
        spatial_scale=float(scale),
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    floats = TensorProto.DOUBLE if input.dtype == torch.float64 else TensorProto.FLOAT
    types = {"input": floats, "boxes": floats, "images": TensorProto.INT64, "output": floats}
    *inputs, output = (helper.make_tensor_value_info(name, code, None) for name, code in types.items())
    graph = helper.make_graph([node], "roi_align", inputs, [output])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 16)])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin while it runs, but take no core from the side that is timed next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])

    def run(input: Tensor, rois: Tensor, *_options: object) -> Tensor:
        rows = rois.numpy()
        feeds = {"input": input.detach().contiguous().numpy(), "boxes": rows[:, 1:], "images": rows[:, 0].astype("i8")}
        return torch.from_numpy(session.run(None, feeds)[0])

    return run
