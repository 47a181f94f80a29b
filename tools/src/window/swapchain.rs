//! The images of the window at one size.

use vkseq::ash::prelude::VkResult;
use vkseq::ash::vk;

use super::context::Context;
use super::pipelines::Pipelines;

pub struct Swapchain<'c> {
    context: &'c Context<'c>,
    pub raw: vk::SwapchainKHR,
    pub extent: vk::Extent2D,
    pub images: Vec<Image>,
}

#[derive(Default)]
pub struct Image {
    view: vk::ImageView,
    pub framebuffer: vk::Framebuffer,
    /// One for each image, since only acquiring it again shows that its presentation is over.
    pub drawn: vk::Semaphore,
}

impl<'c> Swapchain<'c> {
    /// None while the window has no area. An earlier swapchain must be gone.
    pub fn new(
        context: &'c Context<'c>,
        pipelines: &Pipelines<'_>,
        [width, height]: [u32; 2],
    ) -> VkResult<Option<Self>> {
        let (surfaces, surface) = (&context.surface.functions, context.surface.raw);
        // SAFETY: the device supports the surface.
        let offer = unsafe {
            surfaces.get_physical_device_surface_capabilities(context.physical, surface)?
        };
        let (least, most) = (offer.min_image_extent, offer.max_image_extent);
        let extent = vk::Extent2D {
            width: width.max(least.width).min(most.width),
            height: height.max(least.height).min(most.height),
        };
        if extent.width == 0 || extent.height == 0 {
            return Ok(None);
        }
        // The lowest bit is opaque, where that is offered.
        let alpha = 1 << offer.supported_composite_alpha.as_raw().trailing_zeros();
        let most_images = if offer.max_image_count == 0 { u32::MAX } else { offer.max_image_count };
        let info = vk::SwapchainCreateInfoKHR::default()
            .surface(surface)
            .min_image_count(most_images.min(offer.min_image_count + 1))
            .image_format(pipelines.format.format)
            .image_color_space(pipelines.format.color_space)
            .image_extent(extent)
            .image_array_layers(1)
            .image_usage(vk::ImageUsageFlags::COLOR_ATTACHMENT)
            .pre_transform(offer.current_transform)
            .composite_alpha(vk::CompositeAlphaFlagsKHR::from_raw(alpha))
            .present_mode(vk::PresentModeKHR::FIFO)
            .clipped(true);
        // SAFETY: every choice is one that the surface offers.
        let raw = unsafe { context.swapchains.create_swapchain(&info, None)? };
        let mut swapchain = Self { context, raw, extent, images: Vec::new() };
        // SAFETY: the swapchain was just made.
        for image in unsafe { context.swapchains.get_swapchain_images(raw)? } {
            swapchain.add(image, pipelines)?;
        }
        Ok(Some(swapchain))
    }

    fn add(&mut self, image: vk::Image, pipelines: &Pipelines<'_>) -> VkResult<()> {
        let (device, added) = (&self.context.device, self.images.push_mut(Image::default()));
        let whole = vk::ImageSubresourceRange::default()
            .aspect_mask(vk::ImageAspectFlags::COLOR)
            .level_count(1)
            .layer_count(1);
        let view = vk::ImageViewCreateInfo::default()
            .image(image)
            .view_type(vk::ImageViewType::TYPE_2D)
            .format(pipelines.format.format)
            .subresource_range(whole);
        let framebuffer = vk::FramebufferCreateInfo::default()
            .render_pass(pipelines.pass)
            .width(self.extent.width)
            .height(self.extent.height)
            .layers(1);
        // SAFETY: the image has this format and size, as the render pass expects.
        unsafe {
            added.view = device.create_image_view(&view, None)?;
            added.framebuffer =
                device.create_framebuffer(&framebuffer.attachments(&[added.view]), None)?;
            added.drawn = device.create_semaphore(&Default::default(), None)?;
        }
        Ok(())
    }
}

impl Drop for Swapchain<'_> {
    fn drop(&mut self) {
        self.context.wait_idle();
        let device = &self.context.device;
        // SAFETY: the queue is idle, and null handles are allowed.
        unsafe {
            for image in &self.images {
                device.destroy_semaphore(image.drawn, None);
                device.destroy_framebuffer(image.framebuffer, None);
                device.destroy_image_view(image.view, None);
            }
            self.context.swapchains.destroy_swapchain(self.raw, None);
        }
    }
}
