#include <cstdio>
#include <warpmail.hpp>
#include "handlers.ptx.h"
#include "messages.hpp"
using namespace warpmail::host;

int main() try {
    Runtime runtime = Runtime::start(Program::from_ptx(handlers_ptx));
    auto owed = runtime.client<Loan, float>("Owed");
    std::printf("you owe %.2f\n", owed.call({100, 2}));
} catch (const Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
