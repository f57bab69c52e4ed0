"""Metadata of published data sets that a local copy may omit: evaluation videos and frame ranges."""

# fmt: off
_LASOT_TEST_NUMBERS = {
    "airplane": (1, 9, 13, 15), "basketball": (1, 6, 7, 11), "bear": (2, 4, 6, 17),
    "bicycle": (2, 7, 9, 18), "bird": (2, 3, 15, 17), "boat": (3, 4, 12, 17), "book": (3, 10, 11, 19),
    "bottle": (1, 12, 14, 18), "bus": (2, 5, 17, 19), "car": (2, 6, 9, 17), "cat": (1, 3, 18, 20),
    "cattle": (2, 7, 12, 13), "chameleon": (3, 6, 11, 20), "coin": (3, 6, 7, 18), "crab": (3, 6, 12, 18),
    "crocodile": (3, 4, 10, 14), "cup": (1, 4, 7, 17), "deer": (4, 8, 10, 14), "dog": (1, 7, 15, 19),
    "drone": (2, 7, 13, 15), "electricfan": (1, 10, 18, 20), "elephant": (1, 12, 16, 18),
    "flag": (2, 3, 5, 9), "fox": (2, 3, 5, 20), "frog": (3, 4, 9, 20), "gametarget": (1, 2, 7, 13),
    "gecko": (1, 5, 16, 19), "giraffe": (2, 10, 13, 15), "goldfish": (3, 7, 8, 10),
    "gorilla": (4, 6, 9, 13), "guitar": (3, 8, 10, 16), "hand": (2, 3, 9, 16), "hat": (1, 2, 5, 18),
    "helmet": (5, 11, 13, 19), "hippo": (1, 7, 9, 20), "horse": (1, 4, 12, 15), "kangaroo": (2, 5, 11, 14),
    "kite": (4, 6, 10, 15), "leopard": (1, 7, 16, 20), "licenseplate": (6, 12, 13, 15),
    "lion": (1, 5, 12, 20), "lizard": (1, 3, 6, 13), "microphone": (2, 6, 14, 16), "monkey": (3, 4, 9, 17),
    "motorcycle": (1, 3, 9, 18), "mouse": (1, 8, 9, 17), "person": (1, 5, 10, 12), "pig": (2, 10, 13, 18),
    "pool": (3, 7, 12, 15), "rabbit": (10, 13, 17, 19), "racing": (10, 15, 16, 20), "robot": (1, 5, 8, 19),
    "rubicCube": (1, 6, 14, 19), "sepia": (6, 8, 13, 16), "shark": (2, 3, 5, 6), "sheep": (3, 5, 7, 9),
    "skateboard": (3, 8, 16, 19), "spider": (14, 16, 18, 20), "squirrel": (8, 11, 13, 19),
    "surfboard": (4, 5, 8, 12), "swing": (10, 14, 17, 20), "tank": (6, 9, 14, 16), "tiger": (4, 6, 12, 18),
    "train": (1, 7, 11, 20), "truck": (3, 6, 7, 16), "turtle": (5, 8, 9, 16), "umbrella": (2, 9, 17, 19),
    "volleyball": (1, 13, 18, 19), "yoyo": (7, 15, 17, 19), "zebra": (10, 14, 16, 17),
}
_LASOT_EXTENSION_CLASSES = (
    "atv", "badminton", "cosplay", "dancingshoe", "footbag", "frisbee", "jianzi", "lantern", "misc",
    "opossum", "paddle", "raccoon", "rhino", "skatingshoe", "wingsuit",
)

LASOT_TEST = frozenset(
    [f"{name}-{number}" for name, numbers in _LASOT_TEST_NUMBERS.items() for number in numbers]
    + [f"{name}-{number}" for name in _LASOT_EXTENSION_CLASSES for number in range(1, 11)]
)
"""The 280 videos of LaSOT's test split, and the 150 of its extension."""

OTB = frozenset({
    "basketball", "biker", "bird1", "bird2", "blurbody", "blurcar1", "blurcar2", "blurcar3", "blurcar4",
    "blurface", "blurowl", "board", "bolt", "bolt2", "box", "boy", "car1", "car2", "car24", "car4",
    "cardark", "carscale", "clifbar", "coke", "couple", "coupon", "crossing", "crowds", "dancer", "dancer2",
    "david", "david2", "david3", "deer", "diving", "dog", "dog1", "doll", "dragonbaby", "dudek", "faceocc1",
    "faceocc2", "fish", "fleetface", "football", "football1", "freeman1", "freeman3", "freeman4", "girl",
    "girl2", "gym", "human2", "human3", "human4", "human5", "human6", "human7", "human8", "human9",
    "ironman", "jogging", "jump", "jumping", "kitesurf", "lemming", "liquor", "man", "matrix", "mhyang",
    "motorrolling", "mountainbike", "panda", "redteam", "rubik", "shaking", "singer1", "singer2", "skater",
    "skater2", "skating1", "skating2", "skiing", "soccer", "subway", "surfer", "suv", "sylvester", "tiger1",
    "tiger2", "toy", "trans", "trellis", "twinnings", "vase", "walking", "walking2", "woman",
})
"""OTB-100's directory names, in lower case."""

OTB_RANGES = {
    "david": (300, 770), "diving": (1, 215), "football1": (1, 74), "freeman3": (1, 460), "freeman4": (1, 283),
    "tiger1": (6, 354),
}
"""First and last labelled image of partly labelled videos. Tiger1's is for copies trimmed to the protocol."""

UAV123_RANGES = {
    "bike1": [(1, 3085)], "bike2": [(1, 553)], "bike3": [(1, 433)],
    "bird1": [(1, 253), (775, 1477), (1573, 2437)], "boat1": [(1, 901)], "boat2": [(1, 799)],
    "boat3": [(1, 901)], "boat4": [(1, 553)], "boat5": [(1, 505)], "boat6": [(1, 805)], "boat7": [(1, 535)],
    "boat8": [(1, 685)], "boat9": [(1, 1399)], "building1": [(1, 469)], "building2": [(1, 577)],
    "building3": [(1, 829)], "building4": [(1, 787)], "building5": [(1, 481)],
    "car1": [(1, 751), (751, 1627), (1627, 2629)], "car2": [(1, 1321)], "car3": [(1, 1717)],
    "car4": [(1, 1345)], "car5": [(1, 745)],
    "car6": [(1, 487), (487, 1807), (1807, 2953), (2953, 3925), (3925, 4861)], "car7": [(1, 1033)],
    "car8": [(1, 1357), (1357, 2575)], "car9": [(1, 1879)], "car10": [(1, 1405)], "car11": [(1, 337)],
    "car12": [(1, 499)], "car13": [(1, 415)], "car14": [(1, 1327)], "car15": [(1, 469)],
    "car16": [(1, 415), (415, 1993)], "car17": [(1, 1057)], "car18": [(1, 1207)],
    "group1": [(1, 1333), (1333, 2515), (2515, 3925), (3925, 4873)],
    "group2": [(1, 907), (907, 1771), (1771, 2683)],
    "group3": [(1, 1567), (1567, 2827), (2827, 4369), (4369, 5527)], "person1": [(1, 799)],
    "person2": [(1, 1189), (1189, 2623)], "person3": [(1, 643)], "person4": [(1, 1501), (1501, 2743)],
    "person5": [(1, 877), (877, 2101)], "person6": [(1, 901)], "person7": [(1, 1249), (1249, 2065)],
    "person8": [(1, 1075), (1075, 1525)], "person9": [(1, 661)], "person10": [(1, 1021)],
    "person11": [(1, 721)], "person12": [(1, 601), (601, 1621)], "person13": [(1, 883)],
    "person14": [(1, 847), (847, 1813), (1813, 2923)], "person15": [(1, 1339)], "person16": [(1, 1147)],
    "person17": [(1, 1501), (1501, 2347)], "person18": [(1, 1393)],
    "person19": [(1, 1243), (1243, 2791), (2791, 4357)], "person20": [(1, 1783)], "person21": [(1, 487)],
    "person22": [(1, 199)], "person23": [(1, 397)], "truck1": [(1, 463)], "truck2": [(1, 385)],
    "truck3": [(1, 535)], "truck4": [(1, 577), (577, 1261)],
    "uav1": [(1, 1555), (1555, 2377), (2473, 3469)], "uav2": [(1, 133)], "uav3": [(1, 265)],
    "uav4": [(1, 157)], "uav5": [(1, 139)], "uav6": [(1, 109)], "uav7": [(1, 373)], "uav8": [(1, 301)],
    "wakeboard1": [(1, 421)], "wakeboard2": [(1, 733)], "wakeboard3": [(1, 823)], "wakeboard4": [(1, 697)],
    "wakeboard5": [(1, 1675)], "wakeboard6": [(1, 1165)], "wakeboard7": [(1, 199)],
    "wakeboard8": [(1, 1543)], "wakeboard9": [(1, 355)], "wakeboard10": [(1, 469)], "car1_s": [(1, 1475)],
    "car2_s": [(1, 320)], "car3_s": [(1, 1300)], "car4_s": [(1, 830)], "person1_s": [(1, 1600)],
    "person2_s": [(1, 250)], "person3_s": [(1, 505)],
}
"""The first and last image number of each target, by frame directory."""
# fmt: on
