# Intershot for podman-hpc and Shifter. docs/nersc.md says how to build and use it.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# The extras of pyproject.toml. For GPUs, add cuda, which is too large to include for everyone.
ARG EXTRAS=epics,hdf5-filters,imas,mdsplus,remote,tdms

COPY . /tmp/intershot
# Outside any home folder, since Shifter runs the image read-only and as the user.
RUN python3 -m venv /opt/intershot \
    && /opt/intershot/bin/pip install --no-cache-dir \
        --constraint /tmp/intershot/constraints.txt "/tmp/intershot${EXTRAS:+[$EXTRAS]}" \
    && rm -r /tmp/intershot

ENV PATH=/opt/intershot/bin:$PATH
# The user's home is mounted too, and its packages must not replace these.
ENV PYTHONNOUSERSITE=1
CMD ["submit-workflow", "--help"]
