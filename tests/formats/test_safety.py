"""Files from strangers: nothing written elsewhere, nothing fetched, nothing expanded, nothing huge."""

import socket
import struct
import subprocess
import sys
import zlib

import pytest

from mmdet_rs.apis.convert import convert
from mmdet_rs.apis.tile import tile
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import Collection, Objects, Scene, read_labels, write
from mmdet_rs.raster import Raster
from tests.formats.helpers import BNDBOX, BOX, IMAGE, coco, lay_out, voc, write_scene


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["../../../out.png", "ROOT/out.png", "..\\..\\..\\out.png", "..", "x" * 300 + ".png"])
def test_names_in_label_files_cause_no_write_outside_the_output(tmp_path, name):
    name, out = name.replace("ROOT", str(tmp_path)), tmp_path / "deep" / "er" / "out"
    lay_out(tmp_path, {"out.png": IMAGE, "a/b/c/labels.json": coco(name, [{"id": 1, "name": name}])})
    before = {path: path.read_bytes() for path in files_in(tmp_path)}
    labels = tmp_path / "a" / "b" / "c" / "labels.json"
    for to in "dota", "yolo", "coco", "csv":
        found = convert(labels, out / to, to)
    if found.scenes[0].path:
        tile(labels, out / "tiles")
    write(Collection((name,), [Scene(name, Objects.of(BOX, scores=1))]), out / "submission", "submission")
    assert {path: path.read_bytes() for path in files_in(tmp_path) - files_in(out)} == before


@pytest.fixture
def address(monkeypatch):
    """The address of a listener on this machine, which nothing may connect to."""
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        with pytest.raises(BlockingIOError):
            listener.accept()


def vrt(source, more="", copies=1):
    name = f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
    band = f'<VRTRasterBand dataType="Byte" band="1">{name * copies}</VRTRasterBand>'
    return f'<VRTDataset rasterXSize="100" rasterYSize="80">{more}{band}</VRTDataset>'


OVERVIEW = (
    '<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/URL</MDI></Metadata></PAMDataset>'
)
SERVICE = '<GDAL_WMS><Service name="TiledWMS"><ServerUrl>URL</ServerUrl></Service></GDAL_WMS>'


@pytest.mark.parametrize(
    "files",
    [
        {"a.vrt": vrt("/vsicurl/URL")},
        {"a.vrt": vrt("URL")},
        {"a.vrt": vrt("WMS:URL")},
        {"a.vrt": vrt("b.tif"), "b.tif": vrt("/vsicurl/URL")},
        {"a.vrt": vrt("b.tif"), "b.tif": SERVICE},
        {"a.vrt": vrt("a.tif", "<SRS>URL</SRS>")},
        {"a.tif": SERVICE},
        {"a.tif.ovr": vrt("/vsicurl/URL")},
        {"a.tif.msk": SERVICE},
        {"a.tif.aux.xml": OVERVIEW},
    ],
)
def test_an_image_never_opens_the_network(tmp_path, address, files):
    write_scene(tmp_path / "a.tif")
    lay_out(tmp_path, {name: text.replace("URL", address) for name, text in files.items()})
    with pytest.raises(UserError):
        Raster(tmp_path / ("a.vrt" if "a.vrt" in files else "a.tif")).read(size=(10, 8))


LAYER = '<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>URL</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>'
LINKED_CRS = '{"type": "FeatureCollection", "features": [], "crs": {"type": "link", "properties": {"href": "URL"}}}'


@pytest.mark.parametrize(
    ("name", "text"), [("a.gpkg", LAYER), ("a.shp", LAYER), ("a.geojson", LAYER), ("a.geojson", LINKED_CRS)]
)
def test_a_layer_never_opens_the_network(tmp_path, address, name, text):
    write_scene(tmp_path / "a.tif")
    with pytest.raises(UserError, match=name):
        read_labels(lay_out(tmp_path, {name: text.replace("URL", address)}))


def test_addresses_in_labels_are_only_names(tmp_path, address):
    files = {"1/a.json": coco(f"{address}.png"), "2/a.xml": f'<!DOCTYPE annotation SYSTEM "{address}">' + voc(BNDBOX)}
    assert [read_labels(lay_out(tmp_path, files) / name).scenes[0].path for name in "12"] == [None, None]


@pytest.mark.parametrize("entity", ['"car"', 'SYSTEM "file://SECRET"'])
def test_xml_entities_are_not_expanded(tmp_path, entity):
    declared = f"<!DOCTYPE annotation [<!ENTITY e {entity.replace('SECRET', str(tmp_path / 'secret'))}>]>"
    with pytest.raises(UserError, match="declares an XML entity"):
        read_labels(lay_out(tmp_path, {"secret": "x", "a.xml": declared + voc(BNDBOX).replace("car", "&e;")}))


def png_header(side):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT"
    parts = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


UNDER_A_CAP = """
import resource, sys
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from mmdet_rs.raster import Raster
import cv2, rasterio
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        Raster(path).read() if path.endswith((".png", ".vrt")) else read_labels(path)
    except UserError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_files_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    band = '<VRTRasterBand dataType="Byte"/>'
    hostile = {
        "pixels.png": png_header(100_000),
        "side.vrt": f'<VRTDataset rasterXSize="2000000000" rasterYSize="9">{band}</VRTDataset>',
        "window.vrt": f'<VRTDataset rasterXSize="900000" rasterYSize="900000">{band}</VRTDataset>',
        "bands.vrt": f'<VRTDataset rasterXSize="9" rasterYSize="9">{band * 600}</VRTDataset>',
        "circle.vrt": vrt("circle.vrt"),
        "4.vrt": vrt("3.vrt", copies=50),
        "nested.json": '{"images": ' + "[" * 10**6,
        "nested.xml": "<annotation>" + "<a>" * 10**6,
        "objects.csv": "image,x1,y1,x2,y2\n" + "\n" * 21_000_000,
        "classes.csv": "image,label,x1,y1,x2,y2\n" + "".join(f"a,{i},1,2,3,4\n" for i in range(11_000)),
        "bytes.txt": "10 20 40 20 40 30 10 30 car 0\n",
    }
    lay_out(
        tmp_path,
        {"0.vrt": vrt("a.png"), "a.png": IMAGE} | {f"{i + 1}.vrt": vrt(f"{i}.vrt", copies=50) for i in range(3)},
    )
    with open(lay_out(tmp_path, hostile) / "bytes.txt", "ab") as file:
        file.truncate(2**31)  # a hole, which takes no room
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *hostile], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ["limit" in line for line in done.stdout.splitlines()] == [True] * len(hostile), done.stdout
