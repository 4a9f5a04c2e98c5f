"""The routes for chat front ends."""

from checkrein_adapters.service._endpoint import Endpoint

ENDPOINTS: list[Endpoint] = []
