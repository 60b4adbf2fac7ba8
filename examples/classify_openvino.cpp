// Labels frames with an OpenVINO file. Each frame is the model's image as bytes, row by row, on standard input.
//
//   g++ -std=c++17 classify_openvino.cpp -lopenvino -o classify
//   magick photo.jpg -auto-orient -resize 224x224^ -gravity center -extent 224x224 rgb:- | ./classify student.int8.xml
//
// It prints each frame's place in the list of classes, which it first writes to standard error.
#include <algorithm>
#include <iostream>
#include <openvino/core/preprocess/pre_post_process.hpp>
#include <openvino/runtime/core.hpp>

int main(int argc, char** argv) {
  if (argc != 2) return std::cerr << "Give the .xml file.\n", 2;
  ov::Core core;
  auto model = core.read_model(argv[1]);
  std::cerr << model->get_rt_info<std::string>("robustc", "classes") << "\n";

  auto shape = model->input().get_partial_shape();
  shape[0] = 1;
  model->reshape(shape);
  ov::preprocess::PrePostProcessor steps(model);
  steps.input().tensor().set_element_type(ov::element::u8).set_layout("NHWC");
  steps.input().preprocess().convert_element_type(ov::element::f32).scale(255);
  steps.input().model().set_layout("NCHW");
  // Without this hint a CPU may compute in bf16, which the gate did not test.
  auto compiled = core.compile_model(steps.build(), "CPU", ov::hint::inference_precision(ov::element::f32));
  auto request = compiled.create_infer_request();

  auto frame = request.get_input_tensor();
  while (std::cin.read(static_cast<char*>(frame.data()), frame.get_byte_size())) {
    request.infer();
    auto logits = request.get_output_tensor();
    const float* first = logits.data<float>();
    std::cout << std::max_element(first, first + logits.get_size()) - first << std::endl;
  }
}
