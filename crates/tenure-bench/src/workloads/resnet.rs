use tenure::Result;
use tenure::nn::init::{Fan, RELU_GAIN, kaiming_normal_};
use tenure::optim::SgdOptions;
use tenure::prelude::*;

use super::{Settings, Step, training};

fn conv(inputs: usize, outputs: usize, kernel: usize, stride: usize, device: &Device) -> Result<Conv2d> {
    let options = ConvOptions::default().stride(stride).padding(kernel / 2);
    let mut conv = Conv2d::with_options(inputs, outputs, kernel, options, device).without_bias();
    kaiming_normal_(&mut conv.weight, Fan::Out, RELU_GAIN).map(|()| conv)
}

#[derive(Module)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Sequential,
}

impl Block {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        let (stride, mut downsample) = (outputs / inputs, Sequential::new());
        if stride > 1 {
            downsample =
                downsample.then(conv(inputs, outputs, 1, stride, device)?).then(BatchNorm::new(outputs, device));
        }
        Ok(Self {
            conv1: conv(inputs, outputs, 3, stride, device)?,
            bn1: BatchNorm::new(outputs, device),
            conv2: conv(outputs, outputs, 3, 1, device)?,
            bn2: BatchNorm::new(outputs, device),
            downsample,
        })
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor) -> Tensor {
        let shortcut = self.downsample.forward(input);
        let hidden = self.bn1.forward(&self.conv1.forward(input)).relu();
        (self.bn2.forward(&self.conv2.forward(&hidden)) + shortcut).relu()
    }
}

/// ResNet-18 with the stem for small images, under torchvision's names.
#[derive(Module)]
pub struct ResNet18 {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    fc: Linear,
}

impl ResNet18 {
    /// A network for three channels and ten classes.
    pub fn new(device: &Device) -> Result<Self> {
        let stage = |inputs, outputs| -> Result<_> {
            Ok(Sequential::new().then(Block::new(inputs, outputs, device)?).then(Block::new(outputs, outputs, device)?))
        };
        Ok(Self {
            conv1: Conv2d::with_options(3, 64, 3, ConvOptions::default().padding(1), device).without_bias(),
            bn1: BatchNorm::new(64, device),
            layer1: stage(64, 64)?,
            layer2: stage(64, 128)?,
            layer3: stage(128, 256)?,
            layer4: stage(256, 512)?,
            fc: Linear::new(512, 10, device),
        })
    }
}

impl Layer for ResNet18 {
    fn forward(&self, input: &Tensor) -> Tensor {
        let stem = self.bn1.forward(&self.conv1.forward(input)).relu();
        let stages = [&self.layer1, &self.layer2, &self.layer3, &self.layer4];
        let features = stages.into_iter().fold(stem, |features, stage| stage.forward(&features));
        self.fc.forward(&features.adaptive_avg_pool2d(1).flatten(1, -1))
    }
}

pub fn resnet18(device: &Device, settings: Settings) -> Result<Step> {
    let (model, batch) = (ResNet18::new(device)?, settings.batch);
    let images = Tensor::randn([batch, 3, 32, 32], device).channels_last();
    let labels = Tensor::randint(0..10, [batch], device);
    let sgd = Sgd::with_options(model.parameters(), 0.01, SgdOptions { momentum: 0.9, ..SgdOptions::default() })?;
    training(device, settings, model, sgd, move |model| {
        Ok(model.forward(&images).cross_entropy(&labels, Reduction::Mean))
    })
}
