// Step 5 of docs/tutorial.md: the job goes on when any worker is killed.

#include <rollcall/rollcall.h>
#include <rollcall/tensor.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>

using rollcall::Tensor;
using namespace std::chrono_literals;

Tensor zeros() {
  Tensor tensor(rollcall::DType::f32, {100, 10});
  std::ranges::fill(tensor.as<float>(), 0.0F);
  return tensor;
}

std::mutex mutex;  // Guards the weights and the count of steps.
Tensor weights = zeros();
int steps = 0;

// Renaming comes last, so that a kill never leaves half a checkpoint.
void save() {
  std::ofstream file("checkpoint.new");
  file << steps;
  for (const float value : weights.as<float>()) file << ' ' << value;
  file.close();
  if (!file) throw std::runtime_error("cannot write checkpoint.new");
  std::filesystem::rename("checkpoint.new", "checkpoint");
  std::cout << "saved step " << steps << std::endl;
}

void load() {
  std::ifstream file("checkpoint");
  if (!file) return;
  file >> steps;
  for (float& value : weights.as<float>()) file >> value;
  if (!file) throw std::runtime_error("the checkpoint is damaged");
  std::cout << "resuming from step " << steps << std::endl;
}

Tensor pull() {
  const std::lock_guard lock(mutex);
  return weights.clone();
}
ROLLCALL_REGISTER(pull);

// Returns how many steps all trainers have taken together.
int push(const Tensor& gradient) {
  const std::lock_guard lock(mutex);
  if (!std::ranges::equal(gradient.shape(), weights.shape())) throw std::invalid_argument("wrong shape");
  const std::span<const float> slopes = gradient.as<float>();
  const std::span<float> values = weights.as<float>();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] -= 0.05F * slopes[i];
  if (++steps % 20 == 0) save();
  return steps;
}
ROLLCALL_REGISTER(push);

void train(int last_step) {
  for (int step = 0; step < last_step;) {
    std::this_thread::sleep_for(100ms);  // Stands for the work of a real model.
    try {
      Tensor gradient = rollcall::rpc_sync(0, pull);
      for (float& value : gradient.as<float>()) value = 2 * (value - 3);
      step = rollcall::rpc_sync(0, push, gradient);
    } catch (const rollcall::Error& error) {
      using enum rollcall::ErrorCode;
      if (error.code() != worker_lost && error.code() != unavailable) throw;
      std::cout << "waiting for the server" << std::endl;
      rollcall::wait_for_worker(0);
    }
  }
}

int main(int argc, char** argv) {
  const bool is_server = rollcall::launch_info().rank == 0;
  if (is_server) load();  // Before init_rpc(), since calls may arrive from then on.
  rollcall::init_rpc();
  std::cout << "joined with pid " << ::getpid() << std::endl;
  if (!is_server) train(argc > 1 ? std::stoi(argv[1]) : 2000);
  rollcall::shutdown();
  if (is_server) std::cout << "the last weight is " << pull().as<float>().back() << '\n';
}
