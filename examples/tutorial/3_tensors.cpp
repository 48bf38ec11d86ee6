// Step 3 of docs/tutorial.md: the weights and the gradients are tensors.

#include <rollcall/rollcall.h>
#include <rollcall/tensor.h>

#include <algorithm>
#include <iostream>
#include <mutex>
#include <span>
#include <stdexcept>

using rollcall::Tensor;

Tensor zeros() {
  Tensor tensor(rollcall::DType::f32, {100, 10});
  std::ranges::fill(tensor.as<float>(), 0.0F);
  return tensor;
}

std::mutex mutex;  // Guards the weights.
Tensor weights = zeros();

Tensor pull() {
  const std::lock_guard lock(mutex);
  return weights.clone();
}
ROLLCALL_REGISTER(pull);

void push(const Tensor& gradient) {
  const std::lock_guard lock(mutex);
  if (!std::ranges::equal(gradient.shape(), weights.shape())) throw std::invalid_argument("wrong shape");
  const std::span<const float> slopes = gradient.as<float>();
  const std::span<float> values = weights.as<float>();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] -= 0.05F * slopes[i];
}
ROLLCALL_REGISTER(push);

void train() {
  for (int step = 0; step < 100; ++step) {
    Tensor gradient = rollcall::rpc_sync(0, pull);
    for (float& value : gradient.as<float>()) value = 2 * (value - 3);
    rollcall::rpc_sync(0, push, gradient);
  }
}

int main() {
  rollcall::init_rpc();
  if (rollcall::rank() != 0) train();
  rollcall::barrier();
  if (rollcall::rank() == 0) std::cout << "the last weight is " << pull().as<float>().back() << '\n';
  rollcall::shutdown();
}
