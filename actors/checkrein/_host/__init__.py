"""The actors that an open runtime has one of."""
