// A search, or one subscriber.

import { Heading } from "../../components/page.tsx";
import { getParameter } from "../../location.tsx";
import { SubscriberReport } from "./report.tsx";
import { SearchForm, SearchResults } from "./search.tsx";

export function SubscriberPage() {
  const [name, search] = [getParameter("name"), getParameter("search")];
  return (
    <>
      {name === null && <Heading title="Subscriber" />}
      <SearchForm key={search} />
      {name === null && search !== null && <SearchResults text={search} />}
      {name === null && search === null && (
        <p class="note">
          For an address behind a NAT, add the port and the time, as in 203.0.113.7:40112. Each search and view is
          audited.
        </p>
      )}
      {name !== null && <SubscriberReport key={name} name={name} />}
    </>
  );
}
