#!/bin/sh
# Remakes these files from question.wav with ffmpeg. Those named chromium.* were recorded by its MediaRecorder.
set -eu
cd "$(dirname "$0")"

question() { ffmpeg -v error -y -i ../../../reference/question.wav "$@"; }

question -bitexact -c:a libopus -b:a 16k opus.ogg
question -bitexact -ar 44100 -ac 2 -b:a 64k stereo.mp3
question -bitexact -metadata_header_padding 0 lossless.flac
question -bitexact -b:a 24k -movflags faststart index-first.m4a
question -bitexact -b:a 24k index-last.m4a
question -bitexact -b:a 24k -movflags empty_moov+default_base_moof -frag_duration 300000 fragmented.mp4
question -f lavfi -i 'color=c=black:s=16x16:r=4:d=2' -bitexact -c:v mpeg4 -b:a 24k video.mp4
