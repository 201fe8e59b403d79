"""The viewer: a Bokeh application for a shot, or for a folder of shots.

`server` answers requests, `access` holds the token, and `served` finds the shots. A `Page` is one
browser's document, and a `ShotPanel` shows one shot on it, as a `Choice` from the URL says.
`picture` and `box` compute what it shows, and know nothing of Bokeh.
"""
