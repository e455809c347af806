"""Write the network's graph into the package. It is needed only if `training/unet.py` changes.

    python -m tools.nuclei.export

The graph holds no weights, only their names and shapes. So it runs any that this network learns.
"""

import io

import onnx
import torch

from napari_segscope.segment.objects.nuclei.network import GRAPH, WEIGHTS, shipped_weights
from napari_segscope.segment.objects.training.unet import N_INPUTS, UNet


def graph_of(network):
    free_axes = {0: "batch", 2: "height", 3: "width"}
    buffer = io.BytesIO()
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, N_INPUTS, 32, 32),),
        buffer,
        input_names=["planes"],
        output_names=["outputs"],
        dynamic_axes={"planes": free_axes, "outputs": free_axes},
        opset_version=17,
        dynamo=False,
        # Folding would merge the batch normalisation into the weights, and rename them.
        do_constant_folding=False,
    )
    graph = onnx.load_from_string(buffer.getvalue())
    for tensor in graph.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, location=WEIGHTS.name)
        tensor.ClearField("raw_data")
    return graph.SerializeToString()


if __name__ == "__main__":
    # The exporter would share tensors that are equal, as those of an untrained network are.
    GRAPH.write_bytes(graph_of(UNet.of(shipped_weights())))
