"""GeoJSON as QuPath writes it."""

import json


def box(left, top, side):
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    ring = [[left + side * x, top + side * y] for x, y in corners]
    return {"type": "Polygon", "coordinates": [ring]}


def feature(geometry, object_type="annotation", **properties):
    properties["objectType"] = object_type
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def save(path, features):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
