# World Models with three keys, on a game whose ball is three pixels wide.
algorithm: world-models
env: {id: "catch.py:Catch"}
stop: {minutes: 5}
