"""The SHA-256 of what is downloaded for known checkpoints, by repository and commit.

A key is a file's name. For a part of the weights, the prefixes of the tensors left out follow.
"""

WEIGHTS_FILE = "model.safetensors"
_WHOLE = (WEIGHTS_FILE,)
_IMAGE_TOWER = (WEIGHTS_FILE, "text_model.", "logit_")
_TEXT_TOWER = (WEIGHTS_FILE, "vision_model.", "logit_")

PINS: dict[str, dict[tuple[str, ...], str]] = {
    "timm/mobilenetv2_100.ra_in1k@5afa12513b048c79b9147a5d210e9bdc50035481": {
        _WHOLE: "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
    },
    "timm/densenet121.ra_in1k@92007b6200e0b4a4fe68cb4e3947022a928aaaae": {
        _WHOLE: "eae900d8ae5b3716efa7f443fcc692aeb5a7f01f72581835c03c8c495f9eda10",
    },
    "timm/inception_resnet_v2.tf_in1k@836b07d7d599da247de92f148c7a07fda18afced": {
        _WHOLE: "dbea26b13a5fc8351919fed6a94222c0577ce324b2765fd081a798f837ca9d72",
    },
    "timm/convnext_tiny.fb_in22k_ft_in1k@bc48a87f119bae1b06418f5340bfa97ef75d4609": {
        _WHOLE: "77b619e187de71bce58721689da0c009e84cc20677293d7d43105307e34d868a",
    },
    "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056": {
        _WHOLE: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    },
    "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2": {
        _WHOLE: "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        _IMAGE_TOWER: "c972b61fd75a69c7c2b64489d249f240698c514aff2644c88b763d163b7dd555",
        _TEXT_TOWER: "9ff417c168a0f7434e78075cb2f6bc7090b7e9c54423fb86e902e35ae4f4701e",
        ("tokenizer.model",): "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
    },
    # These are not built in. Their pins save downloading a text tower.
    "google/siglip2-large-patch16-256@787800c8990e6f058423089178e718139608408c": {
        _WHOLE: "fa34f822f016dbb167d8d0e3a8af99b5e199aa28573360d4295252b9ec418e2a",
        _IMAGE_TOWER: "ede37bac12f7cb71ee8f65a577ef9661a909dc11f2f0a37928b824d13c33acec",
    },
    "google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed": {
        _WHOLE: "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
        _IMAGE_TOWER: "c8fab9e7f05dc2d1c48f3a6512e4d579d7ec8e92171908fcef02afabe7e86ab0",
    },
}
