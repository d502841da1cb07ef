"""The numbers that more than one package needs."""

SPEED_OF_LIGHT_M_S = 299_792_458.0
BOLTZMANN_J_K = 1.380649e-23
EQUATORIAL_RADIUS_KM = 6378.137
"""WGS84."""

FLOOR_DB = -160.0
"""What a beam map holds where no path arrives."""
