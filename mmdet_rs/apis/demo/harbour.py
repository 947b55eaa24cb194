"""A made-up harbour town from the air, at 25 cm a pixel, with every boat and car labelled."""

import numpy as np

from ...formats.records import Objects
from .canvas import Canvas, Colour, Frame

CLASSES = ("boat", "car")
RESOLUTION = 0.25

_BLOCK = 320  # Pixels of shore to each pier and car park.
_ROAD = -196  # The road's distance from the shore; inland is negative.
_GLASS, _ASPHALT, _CONCRETE, _WHITE = (34, 44, 56), (98, 99, 102), (172, 167, 156), (240, 240, 236)
_PAINTS = [
    _WHITE,
    _WHITE,
    (190, 194, 198),
    (168, 174, 182),
    (36, 38, 44),
    (168, 40, 38),
    (44, 76, 140),
    (200, 188, 160),
]
_ROOFS = [(168, 98, 72), (150, 88, 68), (182, 120, 90), (112, 110, 114), (134, 104, 88)]
_COVERS = [(40, 78, 140), (214, 204, 180), (226, 228, 228), (226, 228, 228), (52, 104, 112)]
_HULL = [(-0.5, 0.4), (-0.25, 0.5), (0.05, 0.5), (0.25, 0.39), (0.4, 0.2), (0.5, 0.0)]
_BODY = [(-0.5, 0.34), (-0.43, 0.5), (0.38, 0.5), (0.5, 0.3)]


def draw_harbour(width: int, height: int, border: int) -> tuple[np.ndarray, Objects]:
    """The picture (RGB, uint8) and its objects, none of which crosses an edge or the column ``border``.

    The shore runs from left to right, so any stretch shows everything.
    """
    town = _Town(width, height, border)
    town.ground()
    for x in range(_BLOCK // 2, width + _BLOCK // 2, _BLOCK):
        town.car_park(town.shore(x).at(-28, -100))
        town.warehouse(town.shore(x).at(122, -98, np.pi / 2))
        town.pier(town.shore(x).at(0, 0, np.pi / 2 + town.random.uniform(-0.3, 0.3)))
        town.under_way(town.shore(x + _BLOCK / 2))
    town.road()
    town.suburb()
    return town.canvas.photograph(), Objects.of(town.corners, town.labels)


class _Town:
    def __init__(self, width: int, height: int, border: int) -> None:
        self.width, self.height, self.border = width, height, border
        self.random = np.random.default_rng(0)
        self.canvas = Canvas(width, height, self.random)
        self.corners: list[np.ndarray] = []
        self.labels: list[int] = []

    def pick(self, colours: list[tuple[int, int, int]]) -> np.ndarray:
        return np.array(colours[self.random.integers(len(colours))]) * self.random.uniform(0.92, 1.03)

    def has_room(self, box: np.ndarray) -> bool:
        low, high = box.min(0), box.max(0)
        return not ((low < 0).any() or (high > (self.width, self.height)).any() or low[0] < self.border < high[0])

    def label(self, name: str, box: np.ndarray) -> bool:
        """Label an object that is about to be drawn, unless there is no room for it."""
        if not self.has_room(box):
            return False
        self.corners.append(box)
        self.labels.append(CLASSES.index(name))
        return True

    def shore(self, x: float) -> Frame:
        """The water's edge, heading east."""
        return Frame(x, self.height * 0.56 + 44 * np.sin(x / 330), np.arctan(44 / 330 * np.cos(x / 330)))

    def band(self, near: float, far: float, colour: Colour, opacity: float = 1.0, rough: float = 0.0) -> None:
        """Paint the ground between two distances from the shore."""
        sides = np.array([self.shore(x).points([(0, near), (0, far)]) for x in range(-96, self.width + 128, 32)])
        self.canvas.fill(np.vstack([sides[:, 0], sides[::-1, 1]]), colour, opacity, rough)

    def ground(self) -> None:
        noise = self.canvas.noise
        dry = np.clip(0.4 + 0.22 * noise(90) + 0.14 * noise(18), 0, 1)
        self.canvas.pixels[:] = ((78, 102, 58) + dry * (62, 32, 34)) * (1 + 0.07 * self.canvas.grain)
        offshore = np.arange(self.height)[:, None] - np.array([self.shore(x).y for x in range(self.width)])
        deep = np.clip(offshore[..., None] / 260 + 0.09 * noise(120) + 0.03 * noise(30), 0, 1)
        ripples = (noise(6, 2) * 2.2 + noise(14, 5) * 1.2) * (1 + 0.4 * noise(150))
        self.band(0, self.height, (52, 108, 108) + deep * (-30, -46, -24) + ripples)
        self.band(0, 4, _GLASS, 0.6)
        self.band(-24, 0, _CONCRETE, rough=0.05)
        self.band(-2, 0.5, (206, 202, 192), rough=0.08)

    def road(self) -> None:
        self.band(_ROAD - 22, _ROAD + 22, _CONCRETE, rough=0.05)
        self.band(_ROAD - 15, _ROAD + 15, _ASPHALT, rough=0.04)
        for x in range(0, self.width, 26):
            self.canvas.fill(self.shore(x).at(0, _ROAD).box(12, 0.7), _WHITE, 0.75)
        for lane in (-1, 1):
            for x in np.cumsum(self.random.uniform(32, 210, self.width // 100)):
                self.car(self.shore(x).at(0, _ROAD + 7.5 * lane, np.pi * (lane < 0)))

    def car_park(self, centre: Frame) -> None:
        self.canvas.fill(centre.at(0, -66).box(26, 44), _ASPHALT, rough=0.05)
        self.canvas.fill(centre.box(214, 124), _CONCRETE, rough=0.05)
        self.canvas.fill(centre.box(210, 120), np.multiply(_ASPHALT, self.random.uniform(1, 1.25)), rough=0.06)
        slant, busy = self.random.choice([0, 0.5, -0.5]), self.random.uniform(0.4, 0.65)
        for row in (-47, 0, 47):
            for along in range(-91, 92, 13):
                if row < 0 and abs(along) < 20:  # The way in.
                    continue
                bay = centre.at(along, row, np.pi / 2 + slant)
                self.canvas.fill(centre.at(along + 6.5, row, np.pi / 2 + slant).box(20, 0.6), _WHITE, 0.5)
                if self.random.random() < busy:
                    turn = self.random.normal(0, 0.04) + np.pi * self.random.integers(2)
                    self.car(bay.at(self.random.normal(0, 0.8), 0, turn))
        for along in self.random.uniform(-110, 110, 4):
            self.tree(centre.at(along, 72), self.random.uniform(6, 9))

    def car(self, place: Frame) -> None:
        length, width, paint = self.random.uniform(17, 20), self.random.uniform(7.4, 8.2), self.pick(_PAINTS)
        if not self.label("car", place.box(length, width)):
            return
        body = place.mirrored(_BODY, length, width)
        self.canvas.shadow(body, 2.5)
        self.canvas.fill(body, paint)
        self.canvas.fill(place.at(-0.07 * length, 0).mirrored(_BODY, 0.64 * length, 0.82 * width), _GLASS)
        self.canvas.fill(place.at(-0.1 * length, 0).box(0.36 * length, 0.72 * width), paint * 1.04 + 6)

    def pier(self, foot: Frame) -> None:
        reach = self.random.uniform(150, 215)
        self.planks(foot.at(reach / 2, 0).box(reach, 8))
        for side in (-1, 1):
            for along in np.arange(38, reach, 22):
                self.planks(foot.at(along - 11, side * 17).box(2.5, 28))
                if self.random.random() < 0.72:
                    length = self.random.uniform(28, 50)
                    turn = np.pi / 2 * self.random.choice([-1, 1]) + self.random.normal(0, 0.03)
                    self.boat(foot.at(along, side * (7 + length / 2), turn), length)

    def planks(self, outline: np.ndarray) -> None:
        self.canvas.shadow(outline, 2, 0.4)
        self.canvas.fill(outline, (164, 148, 124), rough=0.09)

    def under_way(self, shore: Frame) -> None:
        """Boats in open water: at anchor between two piers, and moving beyond them."""
        self.boat(shore.at(0, self.random.uniform(60, 150), self.random.uniform(0, 6.3)), self.random.uniform(28, 46))
        length = self.random.uniform(34, 58)
        heading = self.random.normal(0, 0.35) + np.pi * self.random.integers(2)
        place = shore.at(self.random.uniform(-50, 50), self.random.uniform(232, 262), heading)
        if not self.has_room(place.box(length, length)):
            return
        for behind in self.random.uniform(0, 1, 150) ** 1.5:
            spread = self.random.choice([-1, 0, 1]) * (4 + 16 * behind) + self.random.normal(0, 1.2)
            foam = place.at(-length * 0.35 - behind * 100, spread).box(self.random.uniform(3, 10), 1.6)
            self.canvas.fill(foam, (214, 230, 232), 0.4 * (1 - behind))
        self.boat(place, length)

    def boat(self, place: Frame, length: float) -> None:
        fill, width = self.canvas.fill, length * self.random.uniform(0.29, 0.34)
        if not self.label("boat", place.box(length, width)):
            return
        hull = place.mirrored(_HULL, length, width)
        self.canvas.shadow(hull, 3.5, 0.5)
        fill(hull, self.pick([_WHITE]))
        fill(
            place.mirrored(_HULL, length * 0.88, width * 0.76),
            self.pick([(216, 216, 210), (190, 164, 126)]),
            rough=0.04,
        )
        fill(place.at(-0.32 * length, 0).box(0.2 * length, 0.52 * width), self.pick([(150, 124, 92), (132, 138, 144)]))
        cabin = place.mirrored(_BODY, 0.38 * length, 0.64 * width)
        self.canvas.shadow(cabin, 1.5, 0.35)
        if self.random.random() < 0.55:
            fill(cabin, _GLASS)
            fill(place.at(-0.05 * length, 0).box(0.28 * length, 0.58 * width), self.pick(_COVERS))
        else:  # A yacht, with its sail furled.
            fill(cabin, _WHITE)
            fill(place.at(-0.1 * length, 0).box(0.44 * length, 1.8), self.pick(_COVERS[:2]))
            self.canvas.shadow(place.at(0.12 * length, 0).box(0.6, 0.6), length * 0.5, 0.3)

    def warehouse(self, place: Frame) -> None:
        length, width = self.random.uniform(80, 116), self.random.uniform(40, 54)
        self.canvas.fill(place.at(8, 0).box(138, width + 16), _CONCRETE, rough=0.07)
        self.roof(place, length, width, self.pick([(176, 182, 186), (128, 146, 158), (196, 192, 182)]), hip=0)
        for along in np.arange(4 - length / 2, length / 2, 5):
            self.canvas.fill(place.at(along, 0).box(0.7, width), _GLASS, 0.12)

    def roof(self, place: Frame, length: float, width: float, colour: np.ndarray, hip: float) -> None:
        self.canvas.shadow(place.box(length, width), 10)
        self.canvas.fill(place.box(length, width), colour * 0.9, rough=0.05)
        for quarter in range(4):
            face = place.at(0, 0, quarter * np.pi / 2)
            if quarter % 2:
                slope = [(-width / 2, length / 2), (width / 2, length / 2), (0, length / 2 - hip)]
            else:
                slope = [
                    (-length / 2, width / 2),
                    (length / 2, width / 2),
                    (length / 2 - hip, 0),
                    (hip - length / 2, 0),
                ]
            self.canvas.fill(face.points(slope), colour * (0.95 + 0.22 * face.lit()), rough=0.05)

    def suburb(self) -> None:
        uniform = self.random.uniform
        plots = [self.shore(x).at(0, _ROAD - 22) for x in range(0, self.width + 92, 92)]
        for plot in plots:
            self.canvas.fill(plot.at(36, -24).box(15, 48), _CONCRETE, rough=0.07)
            self.canvas.fill(plot.at(47, -60).box(3.5, 112), (48, 70, 42), rough=0.25)
            if self.random.random() < 0.6:
                self.car(plot.at(36, uniform(-34, -16), np.pi / 2 + uniform(-0.06, 0.06)))
            if self.random.random() < 0.3:
                pool = plot.at(uniform(-10, 10), -88)
                self.canvas.fill(pool.box(36, 24), (206, 198, 180), rough=0.04)
                self.canvas.fill(pool.box(28, 15), (84, 170, 190), rough=0.05)
            width, tiles = uniform(30, 38), self.pick(_ROOFS)
            self.roof(plot.at(uniform(-18, 4), uniform(-54, -30), np.pi / 2), 38, 24, tiles, hip=12)
            self.roof(plot.at(-7, -42), uniform(50, 60), width, tiles, hip=width / 2 * self.random.integers(2))
        for plot in plots:
            self.tree(plot.at(uniform(-34, -20), uniform(-14, -8)), uniform(5, 9))
            for _ in range(self.random.integers(6, 20)):
                self.tree(plot.at(uniform(-50, 50), uniform(-210, -104)), uniform(9, 19))

    def tree(self, place: Frame, radius: float) -> None:
        turns = np.linspace(0, 2 * np.pi, 18, endpoint=False)
        crown = np.column_stack([np.cos(turns), np.sin(turns)]) * self.random.uniform(0.8, 1.1, (18, 1)) * radius
        green, centre = self.pick([(50, 76, 42), (60, 84, 44), (44, 68, 46)]), np.array(place[:2])
        self.canvas.shadow(centre + crown * 0.9, radius * 0.7, 0.45)
        self.canvas.fill(centre + crown, green * 0.8, rough=0.22)
        for offset in self.random.uniform(-0.5, 0.4, (5, 2)):
            self.canvas.fill(centre + offset * radius + crown * 0.45, green * (1.15 - 0.4 * offset.sum()), 0.7, 0.22)
