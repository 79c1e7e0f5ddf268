"""The test contents of the folds that published work uses.

The standard folds are those of MM-PCQA (Zhang et al., https://github.com/zzc-1998/MM-PCQA) for WPC, WPC2.0 and
SJTU-PCQA, and of CLIP-PCQA (Liu et al., https://github.com/Olivialyt/CLIP-PCQA) for LS-PCQA and BASICS. Each is a
partition. The PIT-QMM authors' splits (https://github.com/shngt/pit-qmm) are independent draws: their test sets
overlap, and leave some contents untested.
"""

from pitqmm.ratings.contents import Folds


def _folds(*folds: str) -> Folds:
    return tuple(tuple(fold.split()) for fold in folds)


WPC = _folds(
    "banana cauliflower mushroom pineapple",
    "bag biscuits cake flowerpot",
    "glasses_case honeydew_melon house pumpkin",
    "litchi pen_container ping-pong_bat puer_tea",
    "ship statue stone tool_box",
)
WPC_AUTHORS = _folds(
    "bag flowerpot ping-pong_bat tool_box",
    "house litchi pen_container puer_tea",
    "cauliflower glasses_case litchi puer_tea",
    "glasses_case ping-pong_bat ship tool_box",
    "cauliflower pineapple ship stone",
)
WPC2 = _folds(
    "bag banana biscuits cake",
    "cauliflower flowerpot house litchi",
    "mushroom ping-pong_bat puer_tea pumpkin",
    "ship statue stone tool_box",
)

SJTU_CONTENTS = ("redandblack", "ULB Unicorn", "loot", "soldier", "Romanoillamp", "longdress", "statue", "shiva", "hhi")
"""In the order of the columns of Final_MOS.mat. Some public loaders, and the folds, swap the second and the fifth."""
SJTU: Folds = tuple((SJTU_CONTENTS[column],) for column in (0, 4, 2, 3, 1, 5, 6, 7, 8))

LSPCQA_SMALL = _folds(
    "Asterix Birdv1 Birdv5 Chicken Dolphin DuckV1 Mario ParrotV1 RedHorse ScarletSnake Shark Statue WhiteTailedDeer "
    "Wood jetanima longdress queen",
    "4armsMonstre AustralianCattleDog Beagle BirdV2 Caffe Cat GermanBoxer QQdog Rock1 RpMeiPosed001 SeaTurtle Truck "
    "aya crabV2 dancer lowpolycarsset2 redandblack",
    "Baldness BirdToucan EasternHognoseSnake Facade00064 Fish Horse HorseV2 HouseWithoutRoof RpClaudiaRigged "
    "RpDennisPosed004 RyukinGoldfish SpiderMonkey Table Thaidancer loot lowpolycarsset1 matilda",
    "BB8New BirdV4 BirdV6 CardiganWelshCorgi CatV1 Facade00009 FishV1 HearNoEvilMonkey Man Soccer TibetanFox Whale "
    "basketballplayer bristleback exercise model soldier",
    "BirdV3 BricksWall DobermanPinscher Dragon Duck EmperorPenguin Handcream Jaguar Kangaroo MuteSwan PjanicFace "
    "RattleSnake RpFabiennePercyPosed001 RpManuelAnimated001Dancing StreetRoad ToyDog banjofrog",
)
LSPCQA_SMALL_AUTHORS = _folds(
    "4armsMonstre BB8New Baldness BirdToucan Mario MuteSwan ParrotV1 RpFabiennePercyPosed001 RpMeiPosed001 "
    "ScarletSnake StreetRoad Thaidancer WhiteTailedDeer jetanima loot lowpolycarsset1 redandblack",
    "4armsMonstre BirdV2 BirdV3 Cat CatV1 Dolphin Facade00009 HouseWithoutRoof Man ParrotV1 QQdog RpMeiPosed001 "
    "ToyDog aya banjofrog crabV2 model",
    "Birdv1 CatV1 Chicken EmperorPenguin RpFabiennePercyPosed001 RpManuelAnimated001Dancing RpMeiPosed001 SeaTurtle "
    "Shark ToyDog aya exercise jetanima loot matilda model soldier",
    "4armsMonstre BirdV4 BirdV6 Chicken Dragon Horse HouseWithoutRoof Man PjanicFace QQdog RpFabiennePercyPosed001 "
    "RpMeiPosed001 RyukinGoldfish Table exercise longdress model",
    "BirdToucan BirdV6 Cat Dragon Facade00064 GermanBoxer Mario ParrotV1 QQdog RpDennisPosed004 SpiderMonkey Table "
    "bristleback crabV2 jetanima redandblack soldier",
)
LSPCQA_AUTHORS = _folds(
    "BricksWall Chicken Crocodile Earth Handcream Horse Kangaroo ParrotV1 PjanicFace QQdog RedHorse Rock1 "
    "RpMeiPosed001 SeaTurtle Shark SpiderMonkey Truck WhiteTailedDeer aya basketballplayer queen",
    "AWP BirdV4 BricksWall CardiganWelshCorgi Crocodile DobermanPinscher EasternHognoseSnake LongDinosaur ParrotV1 "
    "RpEricRigged001 RpFabiennePercyPosed001 RpManuelAnimated001Dancing Statue StatueV1 StreetRoad WhiteTailedDeer "
    "banjofrog basketballplayer longdress loot lowpolycarsset1",
    "BB8New BirdV3 BricksWall DobermanPinscher EmperorPenguin Ignatius Lizard Man ParrotV1 PjanicFace RattleSnake "
    "RpFabiennePercyPosed001 Shark Shiva StreetRoad TRex TableAndChairs TibetanFox banjofrog matilda redandblack",
    "Birdv1 Birdv5 CatV1 DobermanPinscher DuckV1 FrogV1 Horse HorseV2 Lizard LongDinosaur QQdog "
    "RpManuelAnimated001Dancing RpMeiPosed001 ScarletSnake Shark SpiderMonkey Statue TRex Table lowpolycarsset2 "
    "queen",
    "4armsMonstre AK47 Baldness BasketballHoop Chicken Dolphin FrogV1 GermanBoxer GreenMonstre Kangaroo ParrotV1 "
    "RpDennisPosed004 SeaTurtle Soccer TRex Thaidancer ToyDog Whale crabV2 jetanima soldier",
)

BASICS = _folds(
    "p01 p02 p03 p04 p05 p26 p27 p28 p29 p30 p51 p52 p53 p54 p55",
    "p06 p07 p08 p09 p10 p31 p32 p33 p34 p35 p56 p57 p58 p59 p60",
    "p11 p12 p13 p14 p15 p36 p37 p38 p39 p40 p61 p62 p63 p64 p65",
    "p16 p17 p18 p19 p20 p41 p42 p43 p44 p45 p66 p67 p68 p69 p70",
    "p21 p22 p23 p24 p25 p46 p47 p48 p49 p50 p71 p72 p73 p74 p75",
)
