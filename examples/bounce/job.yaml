# A short animation, rendered with Mitsuba. From the top of the checkout: harrow run examples/bounce/job.yaml
apiVersion: harrow.farm/v1alpha1
kind: Job
metadata: {name: bounce}
spec:
  env: {LOOP_FRAMES: "24", WIDTH: "480", SAMPLES: "25"}
  steps:
    - name: render
      frames: 1-24
      scouts: untilDone # a broken scene fails on three frames, not on all of them
      command: [python, examples/bounce/render.py, "$(FRAME)", "out/bounce/f$(FRAME:4).png"]
      outputs: ["out/bounce/f$(FRAME:4).png"]
    - name: assemble
      needs: [{step: render}]
      command: [python, examples/bounce/assemble.py, out/bounce, out/bounce.gif]
      outputs: [out/bounce.gif]
