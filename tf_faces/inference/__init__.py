"""From faces to corrected pixels and lighting estimates, without Keras.

A photo passes through four modules:

1. `image_processor` finds the faces, and visits each one.
2. `face_corrector` runs the gate, the generator and the refiner, and returns a log gain.
3. `litert_backend` reads the crops and runs those networks for it.
4. `compositing` applies the log gain to the full-resolution pixels.

For a video, `video_corrector` calls the same steps over a window of frames. The `lighting_*` modules estimate lighting.
"""
