"""A configuration in Delta's form, written from its description."""

import copy
import json

FILE, STREAM = "ECEI.022289.GT.h5", "KSTAR_22289_ECEI_GT_0101-0208"
DATAMAN = {"engine": "dataman", "params": {"IPAddress": "127.0.0.1", "Port": "50001"}}
RECTANGLES = {"ref_channels": [1, 1, 2, 8], "cmp_channels": [1, 1, 2, 8], "channel_chunk_size": 9}
STFT = {"nfft": 256, "fs": 500000, "window": "hann", "overlap": 0.5, "noverlap": 7, "full": True}
BANDPASS = {"N": 5, "Wn": [0.02, 0.036], "btype": "bandpass", "output": "sos"}
DELTA = {
    "diagnostic": {
        "name": "kstarecei",
        "shotnr": 22289,
        "dev": "GT",
        "datasource": {
            "source_file": FILE,
            "chunk_size": 10000,
            "num_chunks": 3,
            "channel_range": ["0101-0208"],
            "datatype": "float",
            "t_norm": [-0.011, -0.003],
        },
    },
    "transport_tx": DATAMAN,
    "transport_rx": {"engine": "BP4", "params": {}},
    "storage": {"backend": "mongo", "datastore": "numpy", "datadir": "my results"},
    "preprocess": {"stft": STFT},
    "analysis": {"spectral_GAP": RECTANGLES, "crosscorr_cu": RECTANGLES},
}


def write_delta_config(folder, diagnostic=None, **sections):
    """Write DELTA with some sections replaced, or left out if they are None."""
    content = copy.deepcopy(DELTA) | sections
    content["diagnostic"] |= diagnostic or {}
    path = folder / "delta.json"
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))
    return path
