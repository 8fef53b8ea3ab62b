# The inference-only install. docs/install.md shows how to build and run it.
FROM python:3.14-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/tf-faces \
    && /opt/tf-faces/bin/pip install --no-cache-dir --no-deps . \
    && /opt/tf-faces/bin/python -m tf_faces.requirements > inference.txt \
    && /opt/tf-faces/bin/pip install --no-cache-dir --no-warn-conflicts -r inference.txt

FROM python:3.14-slim
COPY --from=build /opt/tf-faces /opt/tf-faces
RUN useradd --uid 1000 --create-home tf-faces && install --directory --owner=tf-faces /photos
ENV PATH=/opt/tf-faces/bin:$PATH
USER 1000
WORKDIR /photos
ENTRYPOINT ["tf-faces"]
CMD ["--help"]
