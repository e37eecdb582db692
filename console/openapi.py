"""Prints the REST API's OpenAPI document, against which the console is type-checked."""

import json

from fastapi import FastAPI

from tailrace.controller.server.web.app import api_router

app = FastAPI()
app.include_router(api_router())
print(json.dumps(app.openapi()))
