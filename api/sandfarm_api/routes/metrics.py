from sandfarm_api.endpoints import Routes

routes = Routes()
