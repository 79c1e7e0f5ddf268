"""The renderer of clouds and meshes: `framing.frame_asset` gives cameras, and `views.render_views` views."""
