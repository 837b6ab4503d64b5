#include <warpmail/messages.hpp>

struct Loan {
    float amount;
    float years;
};
WARPMAIL_MESSAGE(Loan, amount, years);
