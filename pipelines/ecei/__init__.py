"""KSTAR's electron cyclotron emission imaging (ECEI) camera, whichever file it comes in."""
