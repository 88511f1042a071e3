# ImCo, Figure 4 (Appendix C.2): the image encoders, and DINOv2. CLIP scores the gate in all.
base: ../multi30k/en_de.yaml
method: [imco, vit, vit_mae, beit, swin, detr, resnet, blip, blip2, dinov2]
variants:
  vit: {preset: imco, vision.encoder: google/vit-base-patch16-224}
  vit_mae: {preset: imco, vision.encoder: facebook/vit-mae-base}
  beit: {preset: imco, vision.encoder: microsoft/beit-base-patch16-224}
  swin: {preset: imco, vision.encoder: microsoft/swin-base-patch4-window7-224}
  detr: {preset: imco, vision.encoder: facebook/detr-resnet-50}
  resnet: {preset: imco, vision.encoder: microsoft/resnet-101}
  blip: {preset: imco, vision.encoder: Salesforce/blip-image-captioning-base}
  blip2: {preset: imco, vision.encoder: Salesforce/blip2-opt-2.7b}
  dinov2: {preset: imco, vision.encoder: facebook/dinov2-base}
