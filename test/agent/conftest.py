from agent.fixtures import shop, shop_server

__all__ = ["shop", "shop_server"]
