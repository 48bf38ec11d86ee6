// Open MPI's plain sends and receives between two ranks, into memory that is ready for them. This is not RPC:
// it is the mark for what a transport can do. Also its MPI_Allreduce, in place, and MPI_Barrier.

#include <mpi.h>

#include <algorithm>
#include <array>

#include "harness.h"

namespace bench {
namespace {

enum Tag { kAdd, kPut, kGet, kStop };

void send_words(std::span<const Word> words, int rank, int tag) {
  MPI_Send(words.data(), static_cast<int>(words.size()), MPI_UINT32_T, rank, tag, MPI_COMM_WORLD);
}

int receive_words(std::span<Word> words, int rank) {
  MPI_Status status;
  MPI_Recv(words.data(), static_cast<int>(words.size()), MPI_UINT32_T, rank, MPI_ANY_TAG, MPI_COMM_WORLD,
           &status);
  return status.MPI_TAG;
}

void serve(const Cell& cell) {
  std::vector<Word> request(std::max<std::size_t>(cell.words(), 2));
  for (int tag = 0; (tag = receive_words(request, 0)) != kStop;) {
    if (tag == kGet) {
      send_words(result_array(cell, static_cast<int>(request[0])), 0, tag);
    } else {
      send_words(std::array{tag == kPut ? checksum(request) : request[0] + request[1]}, 0, tag);
    }
  }
}

class MpiClient : public Client {
 public:
  explicit MpiClient(const Cell& cell) : result_(cell.words()) {}

  int add(int a, int b) override {
    return static_cast<int>(call(kAdd, std::array{static_cast<Word>(a), static_cast<Word>(b)}));
  }

  Word put(std::span<const Word> argument) override { return call(kPut, argument); }

  std::span<const Word> get(int which) override {
    send_words(std::array{static_cast<Word>(which)}, 1, kGet);
    receive_words(result_, 1);
    return result_;
  }

 private:
  static Word call(Tag tag, std::span<const Word> request) {
    send_words(request, 1, tag);
    Word answer = 0;
    receive_words({&answer, 1}, 1);
    return answer;
  }

  std::vector<Word> result_;
};

void run(const Cell& cell) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto sum = [](std::span<float> array) {
    MPI_Allreduce(MPI_IN_PLACE, array.data(), static_cast<int>(array.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  };
  if (cell.workload == "all_reduce") {
    measure_all_reduce(cell, rank, sum);
  } else if (cell.workload == "small_all_reduce") {
    measure_small_collective(cell, rank, sum);
  } else if (cell.workload == "barrier") {
    measure_small_collective(cell, rank, [](std::span<float>) { MPI_Barrier(MPI_COMM_WORLD); });
  } else if (rank == 0) {
    MpiClient client(cell);
    measure(client, cell);
    send_words({}, 1, kStop);
  } else {
    serve(cell);
  }
  MPI_Finalize();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run_cell(argc, argv, bench::run); }
